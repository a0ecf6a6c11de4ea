package check

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

func (k *checker) checkClaims() {
	if k.DRA.Unread != nil && k.UsesDRA() {
		k.skip("who allocates DRA devices, and whether pods are beside theirs: %v", k.DRA.Unread)
	}
	devices := k.Devices()

	var contested []Item
	for pool, names := range devices.Schedulers() {
		// numafit's profiles are one scheduler, with one record of what is taken.
		others := names.Difference(sets.New(k.SchedulerNames...))
		if others.Len() > 1 || others.Len() == 1 && names.Len() > 1 {
			contested = append(contested, Item{Name: pool.Driver + "/" + pool.Name, Detail: strings.Join(sets.List(names), ", ")})
		}
	}
	k.add(Finding{
		Check:   "two_allocators",
		Message: "Pools of DRA devices that several schedulers allocate from",
		Fix: "Set schedulerName: " + k.SchedulerNames[0] + " on every pod that claims from them, or two pods may get one device. " +
			"If the names are profiles of one scheduler, pass them all to --scheduler-name.",
		Items: contested,
	})
}
