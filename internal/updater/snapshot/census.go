package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// listing is a pod in podresources.
type listing struct {
	name     types.NamespacedName
	holdings holdings
	// pod is the API pod of that name, if any. It may be a predecessor or a successor.
	pod *Pod
}

// takeCensus decides, pod by pod, whose resources are taken and who is covered. Whatever else the
// checkpoints have belongs to pods that have ended, and the kubelet frees it before its next admission.
func (b *builder) takeCensus() {
	unlisted := make(map[types.NamespacedName]*Pod, len(b.Pods))
	for _, pod := range b.Pods {
		// Where a caller has two pods of one name, the kubelet can be running only the one that has not ended.
		if other := unlisted[pod.name]; other == nil || other.ended {
			unlisted[pod.name] = pod
		}
	}
	var strangers []listing
	synced := false
	for _, l := range b.listings() {
		l.pod = unlisted[l.name]
		delete(unlisted, l.name)
		synced = synced || l.pod != nil && !l.pod.static
		if l.pod != nil && b.agree(l.holdings, b.ledger[l.pod.uid]) {
			b.judge(l, l.pod.uid)
		} else {
			strangers = append(strangers, l)
		}
	}
	// These come second, as they can claim only the entries that no known pod has.
	for _, l := range strangers {
		b.judgeStranger(l)
	}
	b.judgeUnlisted(unlisted, synced)
	if len(b.admitting) > 1 {
		b.doubt(lagPatience, "several pods are partly allocated, though the kubelet admits one at a time")
	}
}

// listings returns the pods to account for, by name.
func (b *builder) listings() []listing {
	listings := make([]listing, 0, len(b.List.GetPodResources()))
	for _, p := range b.List.GetPodResources() {
		name := types.NamespacedName{Namespace: p.GetNamespace(), Name: p.GetName()}
		if b.Namespace == "" || b.Namespace == name.Namespace {
			listings = append(listings, listing{name: name, holdings: listedHoldings(p)})
		} else {
			b.sign(name)
		}
	}
	slices.SortStableFunc(listings, func(x, y listing) int { return compareNames(x.name, y.name) })
	return listings
}

func compareNames(x, y types.NamespacedName) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
}

// sign adds a pod to the fingerprint. Readers take that to mean that the counts include the pod.
func (b *builder) sign(name types.NamespacedName) {
	_ = b.fingerprint.Add(name.Namespace, name.Name) // It cannot fail.
}

// judge places a listed pod that has an API pod. entry is that pod's UID if the checkpoints agree with
// the listing, and otherwise empty.
func (b *builder) judge(l listing, entry types.UID) {
	pod := l.pod
	h := withHidden(l.holdings, b.ledger[pod.uid])
	recorded := !b.ledger[entry].empty()
	switch fit := b.fit(pod, h); {
	case pod.ended:
		// The kubelet drops a pod just before or just after it says so. Older ones list it until it is deleted.
		b.doubtIf(!h.empty(), endPatience, "pod %s (%s) has ended and is still listed", l.name, pod.uid)
	case fit == complete && (recorded || pod.admitted):
		b.cover(pod, h, entry)
	case pod.admitted:
		// Either this is a successor of the same name, or the spec has changed since the admission.
		b.doubt(lagPatience, "pod %s (%s) is admitted and does not hold what it asks for", l.name, pod.uid)
		b.cover(pod, h, entry)
	case fit == partial:
		// The pod is being admitted. Leaving it out gives the state from just before.
		if !h.empty() {
			b.admitting = append(b.admitting, h)
			if !recorded {
				b.doubt(lagPatience, "pod %s (%s) is partly allocated, and no checkpoint shows it", l.name, pod.uid)
			}
		} else {
			b.arriving = append(b.arriving, l.holdings)
		}
		return
	case !h.empty():
		b.doubt(lagPatience, "nothing proves that what is listed for %s belongs to %s", l.name, pod.uid)
		b.tenants = append(b.tenants, &tenant{holdings: h, entry: entry})
	}
	b.sign(l.name)
}

func (b *builder) cover(pod *Pod, h holdings, entry types.UID) {
	t := &tenant{holdings: h, entry: entry, pod: pod}
	t.reported.UID, t.reported.Static = pod.uid, pod.static
	b.tenants = append(b.tenants, t)
}

// judgeStranger places a listed pod that the API server does not vouch for: a new one that the watch has
// yet to bring, one deleted by force, or a static pod with no mirror. Without its spec there is no telling
// whether its allocation is complete, so it is never covered.
func (b *builder) judgeStranger(l listing) {
	entry := b.findEntry(l.holdings)
	if entry == "" && (l.pod != nil || !b.agree(l.holdings, nil)) {
		if l.pod == nil || !l.pod.ended {
			b.doubt(lagPatience, "the checkpoints and podresources differ on pod %s", l.name)
		}
		if l.pod != nil {
			b.judge(l, "")
			return
		}
	}
	b.sign(l.name)
	if !b.CountsOnly {
		b.doubtIf(!l.holdings.empty(), lagPatience, "pod %s is listed, and the API server does not have it", l.name)
		b.arriving = append(b.arriving, l.holdings)
	}
	if !l.holdings.empty() {
		b.tenants = append(b.tenants, &tenant{holdings: withHidden(l.holdings, b.ledger[entry]), entry: entry})
	}
}

// findEntry returns the UID under which the checkpoints have a listed pod's holdings, or nothing. CPUs
// and devices have one holder. Pods that hold only memory can look alike, and then any of them will do.
func (b *builder) findEntry(listed holdings) types.UID {
	if b.agree(listed, nil) {
		return ""
	}
	for _, uid := range slices.Sorted(maps.Keys(b.ledger)) {
		if b.agree(listed, b.ledger[uid]) && !b.claimed(uid) {
			return uid
		}
	}
	return ""
}

func (b *builder) claimed(entry types.UID) bool {
	return slices.ContainsFunc(b.tenants, func(t *tenant) bool { return t.entry == entry })
}

// judgeUnlisted places the pods that run according to the API server, and that podresources lacks. Either
// they have just ended, or the kubelet has restarted and has yet to hear of them. synced says that it has
// heard of some pod.
func (b *builder) judgeUnlisted(unlisted map[types.NamespacedName]*Pod, synced bool) {
	var running, terminating []*Pod
	for _, name := range slices.SortedFunc(maps.Keys(unlisted), compareNames) {
		pod := unlisted[name]
		switch {
		case !pod.admitted || pod.ended || !pod.aligned() || b.claimed(pod.uid):
		case b.Namespace != "" && b.Namespace != name.Namespace:
		case pod.terminating:
			terminating = append(terminating, pod)
		default:
			running = append(running, pod)
		}
	}
	// That a terminating pod is gone needs no explanation, unless the others have gone with it.
	if !synced && len(running) > 0 {
		running = append(running, terminating...)
	}
	for _, pod := range running {
		h := b.ledger[pod.uid]
		switch {
		case b.fit(pod, h) == complete:
			// Any later admission that needed them would have purged these entries. So the state with the pod
			// in it is the true one or the one before, and there is no need to hold back the snapshot.
			lasted := b.doubtIf(false, startPatience, "pod %s (%s) runs and is not listed", pod.name, pod.uid)
			if !lasted || !synced {
				b.cover(pod, h, pod.uid)
				b.sign(pod.name)
			}
		case !synced:
			b.doubt(startPatience, "the kubelet lists no pod of the API server's, and %s (%s) runs", pod.name, pod.uid)
		case b.Checkpoints.CPU == nil:
			b.doubt(lagPatience, "pod %s (%s) runs and is not listed", pod.name, pod.uid)
		}
	}
}
