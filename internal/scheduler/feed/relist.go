package feed

import "k8s.io/apimachinery/pkg/util/resourceversion"

// relistDetector tells the pods that the informer has from a list from those that
// it has from its watch, which an event handler is not told.
//
// A watch delivers resource versions in ascending order. The list after a broken
// watch delivers every pod again, changed or not, in no such order. So the first
// version that is no newer than an earlier one gives the list away. Only a changed
// pod at the very head of the list can pass for watched.
type relistDetector struct {
	// stored returns the newest version in the informer's store, which has taken
	// in the whole list before the first handler is called.
	stored func() string

	newest, listedUpTo string
}

// isListed takes the resource version of the pod watch's next event.
func (d *relistDetector) isListed(version string) bool {
	if notNewer(version, d.newest) {
		d.listedUpTo = d.stored()
		return true
	}
	d.newest = version
	return notNewer(version, d.listedUpTo)
}

// notNewer is false if either version is empty.
func notNewer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order <= 0
}
