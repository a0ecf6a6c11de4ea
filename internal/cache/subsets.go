package cache

import "slices"

// maxOpen is the number of pods up to which match tries every subset.
const maxOpen = 6

// match tries the subsets of open, or if they are too many, those that few
// names. It returns the pods that are in every subset that fits, and those that
// are in none.
func match(open []*record, few func([]*record) [][]*record, fits func([]*record) bool) (in, out []*record, found bool) {
	subsets := few
	if len(open) <= maxOpen {
		subsets = everySubset
	}
	in, out = slices.Clone(open), slices.Clone(open)
	for _, set := range subsets(open) {
		if fits(set) {
			found = true
			in = slices.DeleteFunc(in, func(r *record) bool { return !slices.Contains(set, r) })
			out = slices.DeleteFunc(out, func(r *record) bool { return slices.Contains(set, r) })
		}
	}
	return in, out, found
}

func everySubset(pods []*record) [][]*record {
	subsets := [][]*record{nil}
	for _, r := range pods {
		for _, set := range subsets {
			subsets = append(subsets, append(slices.Clip(set), r))
		}
	}
	return subsets
}

// inOrderOfArrival returns the pods up to each point in time, with and without
// those that have ended.
func inOrderOfArrival(pods []*record) (subsets [][]*record) {
	live := slices.DeleteFunc(slices.Clone(pods), (*record).hasEnded)
	for i := range len(live) + 1 {
		subsets = append(subsets, live[:i])
	}
	for i := 1; i <= len(pods) && len(live) < len(pods); i++ {
		subsets = append(subsets, pods[:i])
	}
	return subsets
}

// allOrNone returns the only two subsets whose sum no other can share.
func allOrNone(pods []*record) [][]*record { return [][]*record{nil, pods} }
