package sandbox

import "syscall"

// childAttributes keeps Ctrl-C from reaching a child before the parent has shut down in order, and
// has the kernel end the child if the parent dies.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
