package claims

import (
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// With some DRA features off, the stock allocator passes over devices, and says only that
// it found too few. This file tells the pod why.

// surveyLife is for how long one look through the cluster's slices serves.
const surveyLife = 10 * time.Second

// survey is what the cluster's slices use of the features that can be off.
type survey struct {
	mu    sync.Mutex
	taken time.Time
	// lists has the names, without their domains, of the attributes that are lists.
	lists               sets.Set[string]
	skipsNodeOperations bool
}

// MissingFeatures returns the reasons for which a pod's claims may need a feature that is off.
func (l *Ledger) MissingFeatures(pod *v1.Pod) (reasons []string) {
	if l == nil || l.Features.EnableDRAListTypeAttributes && l.Features.EnableDRAOptionalNodeOperations || !l.source.Uses(pod) {
		return nil
	}
	s := &l.survey
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.Clock.Since(s.taken) > surveyLife {
		published, _ := l.Handle.SharedDRAManager().ResourceSlices().ListWithDeviceTaintRules() // It reads an informer.
		s.take(published, l.Clock.Now())
	}
	if !l.Features.EnableDRAListTypeAttributes && slices.ContainsFunc(l.claimsOf(pod), s.namesAList) {
		reasons = append(reasons, "the pod's claims go by a device attribute that is a list, and this scheduler's feature gate DRAListTypeAttributes is off")
	}
	if !l.Features.EnableDRAOptionalNodeOperations && s.skipsNodeOperations {
		reasons = append(reasons, "devices with skipNodeOperations are left out, as this scheduler's feature gate DRAOptionalNodeOperations is off")
	}
	return reasons
}

func (s *survey) take(published []*resourceapi.ResourceSlice, now time.Time) {
	s.taken, s.lists, s.skipsNodeOperations = now, sets.New[string](), false
	for _, slice := range published {
		s.skipsNodeOperations = s.skipsNodeOperations || len(slice.Spec.SkipNodeOperations) > 0
		for i := range slice.Spec.Devices {
			for name, value := range slice.Spec.Devices[i].Attributes {
				if len(value.IntValues)+len(value.BoolValues)+len(value.StringValues)+len(value.VersionValues) > 0 {
					s.lists.Insert(string(name[strings.LastIndex(string(name), "/")+1:]))
				}
			}
		}
	}
}

// namesAList tells whether a claim's constraints or selectors mention an attribute that is a list.
func (s *survey) namesAList(claim *resourceapi.ResourceClaim) bool {
	spec := claim.Spec.Devices.String()
	return slices.ContainsFunc(s.lists.UnsortedList(), func(name string) bool { return strings.Contains(spec, name) })
}
