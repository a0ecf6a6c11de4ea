package report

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
	// pod is the API server's pod of that name, if any. It may be an earlier or a later pod than the listed one.
	pod *Pod
}

// matchPods matches the pods of podresources, the checkpoints and the API server, and decides whose
// resources are taken and which pods are reported. Any other checkpoint entry belongs to a pod that has
// ended, and the kubelet frees it before its next admission.
func (b *builder) matchPods() {
	unlisted := b.podsByName()
	var unknown []listing
	for _, l := range b.listings() {
		l.pod = unlisted[l.name]
		delete(unlisted, l.name)
		if l.pod != nil && b.agree(l.holdings, b.entries[l.pod.uid]) {
			b.matchKnown(l, l.pod.uid)
		} else {
			unknown = append(unknown, l)
		}
	}
	// These come second, so that they are matched only with entries that no known pod has.
	for _, l := range unknown {
		b.matchUnknown(l)
	}
	b.matchUnlisted(unlisted)
	if len(b.admitting) > 1 {
		b.postpone(Conflict{kind: severalInAdmission})
	}
}

// podsByName returns the API server's pods. Of two with one name it takes the one that has not ended.
func (in *Input) podsByName() map[types.NamespacedName]*Pod {
	byName := make(map[types.NamespacedName]*Pod, len(in.Pods))
	for _, pod := range in.Pods {
		if other := byName[pod.name]; other == nil || other.ended {
			byName[pod.name] = pod
		}
	}
	return byName
}

// listings returns the pods to account for, by name.
func (b *builder) listings() []listing {
	listings := make([]listing, 0, len(b.List.GetPodResources()))
	for _, p := range b.List.GetPodResources() {
		if name := listedName(p); b.Namespace == "" || b.Namespace == name.Namespace {
			listings = append(listings, listing{name: name, holdings: listedHoldings(p)})
		} else {
			b.addToFingerprint(name)
		}
	}
	slices.SortStableFunc(listings, func(x, y listing) int { return compareNames(x.name, y.name) })
	return listings
}

func compareNames(x, y types.NamespacedName) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
}

// addToFingerprint tells the readers of the fingerprint that the counts include a pod.
func (b *builder) addToFingerprint(name types.NamespacedName) {
	_ = b.fingerprint.Add(name.Namespace, name.Name) // It cannot fail.
}

// matchKnown handles a listed pod whose name the API server has. entry is that pod's UID if the checkpoints
// agree with podresources, and otherwise empty.
func (b *builder) matchKnown(l listing, entry types.UID) {
	pod := l.pod
	h := withHidden(l.holdings, b.entries[pod.uid])
	recorded := !b.entries[entry].empty()
	switch c := b.completeness(pod, h); {
	case pod.ended:
		// The kubelet drops a pod just before or just after it writes the terminal phase. Before 1.34 it lists
		// the pod until it is deleted.
		b.postponeIf(!h.empty(), pod.conflict(endedButListed))
	case c == complete && (recorded || pod.admitted):
		b.reportPod(pod, h, entry)
	case pod.admitted:
		// Either podresources has a later pod of the same name, or the spec has changed since the admission.
		b.postpone(pod.conflict(admittedButIncomplete))
		b.reportPod(pod, h, entry)
	case c == partial:
		// The pod is being admitted. Leaving it out gives the state from just before.
		if h.empty() {
			b.arriving = append(b.arriving, l.holdings)
			return
		}
		b.admitting = append(b.admitting, h)
		if !recorded {
			b.postpone(pod.conflict(partialWithoutCheckpoint))
		}
		return
	case !h.empty():
		b.postpone(pod.conflict(ownerUnproven))
		b.holders = append(b.holders, &holder{holdings: h, entry: entry})
	}
	b.addToFingerprint(l.name)
}

func (b *builder) reportPod(pod *Pod, held holdings, entry types.UID) {
	h := &holder{holdings: held, entry: entry, pod: pod}
	h.reported.UID, h.reported.Static = pod.uid, pod.static
	b.holders = append(b.holders, h)
}

// matchUnknown handles a listed pod that the API server does not have: a new one that the watch has yet to
// deliver, one that was deleted by force, or a static pod with no mirror. Its resources are taken, but it is
// never reported, because only its spec could show that its allocation is complete.
func (b *builder) matchUnknown(l listing) {
	entry := b.findEntry(l.holdings)
	if entry == "" && (l.pod != nil || !b.agree(l.holdings, nil)) {
		if l.pod == nil || !l.pod.ended {
			b.postpone(Conflict{kind: checkpointsDiffer, name: l.name})
		}
		if l.pod != nil {
			b.matchKnown(l, "")
			return
		}
	}
	b.addToFingerprint(l.name)
	if !b.CountsOnly {
		b.postponeIf(!l.holdings.empty(), Conflict{kind: unknownToAPIServer, name: l.name})
		b.arriving = append(b.arriving, l.holdings)
	}
	if !l.holdings.empty() {
		b.holders = append(b.holders, &holder{holdings: withHidden(l.holdings, b.entries[entry]), entry: entry})
	}
}

// findEntry returns the UID under which the checkpoints have a listed pod's holdings, or nothing. CPUs
// and devices have one holder. Pods that hold only memory can look alike, and then any of them will do.
func (b *builder) findEntry(listed holdings) types.UID {
	if b.agree(listed, nil) {
		return ""
	}
	for _, uid := range slices.Sorted(maps.Keys(b.entries)) {
		if b.agree(listed, b.entries[uid]) && !b.isHeld(uid) {
			return uid
		}
	}
	return ""
}

// isHeld reports whether the checkpoint entries under a UID have been matched with a holder.
func (b *builder) isHeld(entry types.UID) bool {
	return slices.ContainsFunc(b.holders, func(h *holder) bool { return h.entry == entry })
}

// matchUnlisted handles the pods that run according to the API server, and that podresources lacks. Either
// they have just ended, or the kubelet has restarted and has not yet fetched its pods.
func (b *builder) matchUnlisted(unlisted map[types.NamespacedName]*Pod) {
	fetched := b.listsAPIPod()
	var running, terminating []*Pod
	for _, name := range slices.SortedFunc(maps.Keys(unlisted), compareNames) {
		pod := unlisted[name]
		switch {
		case !pod.admitted || pod.ended || !pod.pinned || b.isHeld(pod.uid):
		case b.Namespace != "" && b.Namespace != name.Namespace:
		case pod.terminating:
			terminating = append(terminating, pod)
		default:
			running = append(running, pod)
		}
	}
	// A terminating pod is expected to leave podresources. But if the running pods have left too, the cause
	// is a restart, and the terminating ones may still be there.
	if !fetched && len(running) > 0 {
		running = append(running, terminating...)
	}
	for _, pod := range running {
		h := b.entries[pod.uid]
		switch {
		case b.completeness(pod, h) == complete:
			// A later admission would have purged these entries. So the state with the pod in it is the present
			// one or the one before, and can be published.
			if overdue := b.postponeIf(false, pod.conflict(runningButUnlisted)); !overdue || !fetched {
				b.reportPod(pod, h, pod.uid)
				b.addToFingerprint(pod.name)
			}
		case !fetched:
			b.postpone(pod.conflict(kubeletListsNoPod))
		case b.Checkpoints.CPU == nil:
			b.postpone(pod.conflict(runningWithoutTrace))
		}
	}
}
