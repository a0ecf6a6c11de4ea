package cache

import "slices"

// maxUnresolved is the number of pods up to which match tries every subset.
const maxUnresolved = 6

// match tests subsets of the unresolved pods: all of them if the pods are few, or
// else the likely ones. It returns the pods that are in every subset that
// passes, and those that are in none.
func match(unresolved []*pod, likely func([]*pod) [][]*pod, passes func([]*pod) bool) (in, out []*pod, found bool) {
	subsets := likely
	if len(unresolved) <= maxUnresolved {
		subsets = everySubset
	}
	in, out = slices.Clone(unresolved), slices.Clone(unresolved)
	for _, set := range subsets(unresolved) {
		if passes(set) {
			found = true
			in = slices.DeleteFunc(in, func(p *pod) bool { return !slices.Contains(set, p) })
			out = slices.DeleteFunc(out, func(p *pod) bool { return slices.Contains(set, p) })
		}
	}
	return in, out, found
}

func everySubset(pods []*pod) [][]*pod {
	subsets := [][]*pod{nil}
	for _, p := range pods {
		for _, set := range subsets {
			subsets = append(subsets, append(slices.Clip(set), p))
		}
	}
	return subsets
}

// inOrderOfArrival returns the pods that had arrived by each point in time, with
// and without those that have ended.
func inOrderOfArrival(pods []*pod) (subsets [][]*pod) {
	live := slices.DeleteFunc(slices.Clone(pods), (*pod).hasEnded)
	for i := range len(live) + 1 {
		subsets = append(subsets, live[:i])
	}
	for i := 1; i <= len(pods) && len(live) < len(pods); i++ {
		subsets = append(subsets, pods[:i])
	}
	return subsets
}

// allOrNone returns the only two subsets whose sum no other subset can share.
func allOrNone(pods []*pod) [][]*pod { return [][]*pod{nil, pods} }
