package features

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/config"
)

// editMetadataAndTaints gives node the wanted labels, annotations and taints,
// and records which are ours in NFD's tracking annotations.
func editMetadataAndTaints(cfg *config.Config, node *corev1.Node, want *wanted) {
	equal := func(a, b string) bool { return a == b }
	editTracked(cfg, node, nfd.FeatureLabelsAnnotation, &node.Labels, want.labels, want.partial, equal)
	editTracked(cfg, node, nfd.FeatureAnnotationsTrackingAnnotation, &node.Annotations, want.annotations, want.partial, equal)
	delete(node.Annotations, cfg.ForInstance(nfd.MasterVersionAnnotation))
	delete(node.Annotations, cfg.ForInstance(nfd.WorkerVersionAnnotation))

	// All instances share the annotation for taints. A named one that sets no
	// taints leaves it alone, or it would remove those of another.
	if cfg.EnableTaints || cfg.Instance == "" {
		editTaints(cfg, node, want.taints, want.partial)
	}
}

// editResources gives node the wanted extended resources, and records which are ours.
func editResources(cfg *config.Config, node *corev1.Node, want *wanted) {
	status := &node.Status
	before := maps.Clone(status.Capacity)
	editTracked(cfg, node, nfd.ExtendedResourceAnnotation, &status.Capacity, want.resources, want.partial, resource.Quantity.Equal)

	// The kubelet would follow in time, but the scheduler reads allocatable now.
	for name := range before {
		if _, kept := status.Capacity[name]; !kept {
			delete(status.Allocatable, name)
		}
	}
	for name, quantity := range status.Capacity {
		if old, existed := before[name]; !existed || !old.Equal(quantity) {
			put(&status.Allocatable, name, quantity)
		}
	}
}

// editTracked edits one of the node's maps. The annotation lists the keys in it
// that are ours, and with keepOurs those stay as they are.
func editTracked[M ~map[K]V, K ~string, V any](cfg *config.Config, node *corev1.Node, annotation string, have *M, want M, keepOurs bool, equal func(V, V) bool) {
	annotation = cfg.ForInstance(annotation)
	ours := trackedKeys(node.Annotations[annotation], *have, want, cfg.DisableAutoPrefix)
	want = maps.Clone(want)
	for key := range ours {
		if value, exists := (*have)[key]; exists && keepOurs {
			put(&want, key, value)
		} else if _, stays := want[key]; !stays {
			delete(*have, key)
		}
	}

	var entries []string
	for key, value := range want {
		old, exists := (*have)[key]
		same := exists && equal(old, value)
		if exists && !ours.Has(key) && !takeOver(cfg, same) {
			continue
		}
		if !same {
			put(have, key, value)
		}
		entries = append(entries, strings.TrimPrefix(string(key), defaultPrefix))
	}
	slices.Sort(entries)
	track(node, annotation, entries)
}

// takeOver reports whether to overwrite, and from then on own, an item that
// someone else has set. One that already has the wanted value stays theirs: we
// would not have added it, so we must never remove it.
func takeOver(cfg *config.Config, sameValue bool) bool {
	return cfg.Restrictions.AllowOverwrite && !sameValue
}

// trackedKeys reads a tracking annotation, in which keys lose the default prefix.
// With DisableAutoPrefix that is ambiguous: the entry "x" may stand for the key
// "x" or for "feature.node.kubernetes.io/x", and appears twice if both are ours.
// It is taken for the key that the node has or, if it has both, for the one that is wanted.
func trackedKeys[M ~map[K]V, K ~string, V any](list string, have, want M, bareKeys bool) sets.Set[K] {
	in := func(m M, key K) bool { _, ok := m[key]; return ok }
	keys := sets.New[K]()
	for _, entry := range splitList(list) {
		written, prefixed := K(entry), K(defaultPrefix+entry)
		isBare := bareKeys && in(have, written) &&
			(keys.Has(prefixed) || !in(have, prefixed) || in(want, written) && !in(want, prefixed))
		if isBare || strings.Contains(entry, "/") {
			keys.Insert(written)
		} else {
			keys.Insert(prefixed)
		}
	}
	return keys
}

func editTaints(cfg *config.Config, node *corev1.Node, want []corev1.Taint, keepOurs bool) {
	var ours []corev1.Taint
	for _, entry := range splitList(node.Annotations[nfd.NodeTaintsAnnotation]) {
		pair, effect, _ := strings.Cut(entry, ":")
		key, _, _ := strings.Cut(pair, "=")
		ours = append(ours, corev1.Taint{Key: key, Effect: corev1.TaintEffect(effect)})
	}
	isOurs := func(t corev1.Taint) bool { return slices.ContainsFunc(ours, sameTaint(t)) }
	if keepOurs {
		kept := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return !isOurs(t) })
		added := slices.DeleteFunc(slices.Clone(want), func(t corev1.Taint) bool { return slices.ContainsFunc(kept, sameTaint(t)) })
		want = slices.Concat(kept, added)
	}
	taints := slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return isOurs(t) && !slices.ContainsFunc(want, sameTaint(t))
	})

	var entries []string
	for _, taint := range want {
		switch i := slices.IndexFunc(taints, sameTaint(taint)); {
		case i < 0:
			taints = append(taints, taint)
		case isOurs(taint) || takeOver(cfg, taints[i].Value == taint.Value):
			taints[i].Value = taint.Value
		default:
			continue
		}
		entries = append(entries, taint.ToString())
	}
	node.Spec.Taints = taints
	track(node, nfd.NodeTaintsAnnotation, entries)
}

// sameTaint matches the taints that have t's key and effect.
func sameTaint(t corev1.Taint) func(corev1.Taint) bool {
	return func(other corev1.Taint) bool { return t.MatchTaint(&other) }
}

func track(node *corev1.Node, annotation string, entries []string) {
	if len(entries) == 0 {
		delete(node.Annotations, annotation)
		return
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, strings.Join(entries, ","))
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
