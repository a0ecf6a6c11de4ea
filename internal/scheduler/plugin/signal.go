//go:build !windows

package plugin

import "syscall"

// dumpSignal is the one on which the stock scheduler dumps its cache.
const dumpSignal = syscall.SIGUSR2
