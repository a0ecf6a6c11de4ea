package term

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// Amount formats whole CPUs, bytes or devices as a pod's author would write them.
func Amount(name string, amount int64) string {
	switch {
	case name == "cpu":
		return Count(int(amount), "CPU")
	case podinfo.IsMemory(name):
		text := resource.NewQuantity(amount, resource.BinarySI).String()
		if decimal := resource.NewQuantity(amount, resource.DecimalSI).String(); len(decimal) < len(text) {
			text = decimal
		}
		return text + " of " + name
	}
	return fmt.Sprintf("%d %s", amount, name)
}

// About is Amount with memory rounded down to one decimal. It suits computed amounts.
func About(name string, amount int64) string {
	if podinfo.IsMemory(name) {
		return zonebars.Bytes(amount) + " of " + name
	}
	return Amount(name, amount)
}

// Enumerate gives "a, b and c".
func Enumerate(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
