package config

import (
	"flag"

	"k8s.io/apimachinery/pkg/util/validation"
)

// mostPlaceholders is the highest cap that may be set. Each is a pod in etcd, and in every autoscaler's simulation.
const mostPlaceholders = 20_000

// CapacitySettings are those of the capacity controller.
type CapacitySettings struct {
	// SchedulerNames are numafit's profiles.
	SchedulerNames []string
	// Name is that of the ConfigMap that owns the placeholders, and starts their names.
	Name string
	// Image and PriorityClass are the placeholders'.
	Image, PriorityClass string

	MaxPlaceholders, MaxRounds int
}

func defaultCapacitySettings() CapacitySettings {
	return CapacitySettings{
		SchedulerNames: []string{"topo-aware-scheduler"}, Name: "numafit-capacity", Image: "numafit.invalid/placeholder",
		MaxPlaceholders: 1000, MaxRounds: 3,
	}
}

func (s *CapacitySettings) define(fs *flag.FlagSet) {
	fs.Var(list{&s.SchedulerNames}, "capacity-scheduler-names", "comma-separated `names` of numafit's scheduler profiles, for capacity and hold")
	fs.StringVar(&s.Name, "capacity-configmap", s.Name, "`name` of the ConfigMap, in the controller's namespace, that owns the placeholders and counts the rounds")
	fs.StringVar(&s.Image, "capacity-image", s.Image, "`image` that placeholders name; it is never pulled")
	fs.StringVar(&s.PriorityClass, "capacity-priority-class", "", "priority `class` of the placeholders; one above the waiting pods' is best")
	fs.IntVar(&s.MaxPlaceholders, "capacity-max-placeholders", s.MaxPlaceholders, "most placeholders at one time")
	fs.IntVar(&s.MaxRounds, "capacity-max-rounds", s.MaxRounds, "most times in a row that new nodes may come for a kind of pod, and take none")
}

func (s *CapacitySettings) check(require func(ok bool, format string, args ...any)) {
	require(len(s.SchedulerNames) > 0, "-capacity-scheduler-names is empty")
	require(len(validation.IsDNS1123Label(s.Name)) == 0, "-capacity-configmap %.80q must be up to 63 lower-case letters, digits and '-'", s.Name)
	require(s.Image != "", "-capacity-image is empty")
	require(s.PriorityClass == "" || len(validation.IsDNS1123Subdomain(s.PriorityClass)) == 0,
		"-capacity-priority-class %.80q is not the name of a priority class", s.PriorityClass)
	require(s.MaxPlaceholders >= 1 && s.MaxPlaceholders <= mostPlaceholders,
		"-capacity-max-placeholders must be from 1 to %d, not %d", mostPlaceholders, s.MaxPlaceholders)
	require(s.MaxRounds >= 1 && s.MaxRounds <= 100, "-capacity-max-rounds must be from 1 to 100, not %d", s.MaxRounds)
}
