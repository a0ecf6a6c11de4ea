package install

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/apis/config"
)

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func podTemplates(t testing.TB, all objects) map[string]v1.PodTemplateSpec {
	t.Helper()
	return map[string]v1.PodTemplateSpec{
		"scheduler":  typed[appsv1.Deployment](t, all, "Deployment/numafit-scheduler").Spec.Template,
		"controller": typed[appsv1.Deployment](t, all, "Deployment/numafit-controller").Spec.Template,
		"updater":    typed[appsv1.DaemonSet](t, all, "DaemonSet/numafit-updater").Spec.Template,
	}
}

func schedulerConfig(t testing.TB, all objects) (config map[string]any) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(podTemplates(t, all)["scheduler"].Annotations["numafit.io/config"]), &config))
	return config
}

// The demo and the benchmarks run manifests/scheduler-config.yaml, so their results hold for the chart.
func TestChartHasTheShippedSchedulerConfig(t *testing.T) {
	t.Parallel()
	var want map[string]any
	readYAML(t, inCheckout("manifests", "scheduler-config.yaml"), &want)
	unstructured.RemoveNestedField(want, "leaderElection", "resourceNamespace") // The chart gives that by a flag.
	wantEqual(t, schedulerConfig(t, render(t, "")), want)
}

func TestAChangedConfigRollsOnlyItsOwnPods(t *testing.T) {
	t.Parallel()
	before := podTemplates(t, render(t, ""))
	for _, tc := range []struct{ values, rolls string }{
		{"scheduler: {pluginArgs: {cacheResyncPeriodSeconds: 0}}", "scheduler"},
		{"scheduler: {config: {percentageOfNodesToScore: 100}}", "scheduler"},
		{`updater: {excludeList: {"*": [memory]}}`, "updater"},
		{"controller: {config: {enableTaints: true}}", "controller"},
	} {
		for component, after := range podTemplates(t, render(t, tc.values)) {
			if rolled := !cmp.Equal(before[component], after); rolled != (component == tc.rolls) {
				t.Errorf("%s: the %s rolled = %t", tc.values, component, rolled)
			}
		}
	}
}

func TestValuesReachThePodsAsTheyAre(t *testing.T) {
	t.Parallel()
	const awkward = `-x="a": b # {{ .Values }}`
	all := render(t, `
image: {repository: "registry.example.com:5000/numafit", tag: v1.0.0+7}
scheduler:
  name: "123"
  config: {profiles: [{schedulerName: other}], leaderElection: {leaseDuration: 30s}}
updater:
  kubeletDir: "/data/kubelet: a"
  extraArgs: ['`+awkward+`']
  podLabels: {app.kubernetes.io/name: mine, team: "1"}
  securityContext: {readOnlyRootFilesystem: false}
  resources:
  nodeSelector:
  podAnnotations:
`)
	updater := podTemplates(t, all)["updater"]
	container := updater.Spec.Containers[0]
	wantEqual(t, container.Image, "registry.example.com:5000/numafit:v1.0.0_7")
	wantEqual(t, container.Args[len(container.Args)-1], awkward)
	wantEqual(t, *container.SecurityContext.ReadOnlyRootFilesystem, false)
	wantEqual(t, *container.SecurityContext.AllowPrivilegeEscalation, false)
	wantEqual(t, updater.Spec.Volumes[2].HostPath.Path, "/data/kubelet: a")
	wantEqual(t, []string{updater.Labels["team"], updater.Labels["app.kubernetes.io/name"]}, []string{"1", "numafit"})

	scheduler := schedulerConfig(t, all)
	wantEqual[any](t, scheduler["profiles"], []any{map[string]any{"schedulerName": "other"}})
	wantEqual[any](t, scheduler["leaderElection"], map[string]any{
		"leaderElect": true, "leaseDuration": "30s", "resourceName": "numafit-scheduler",
	})
}

func TestEachProgramCanBeLeftOut(t *testing.T) {
	t.Parallel()
	full := render(t, withMonitoring)
	for component := range podTemplates(t, full) {
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(full)), func(key string) bool { return strings.Contains(key, component) })
		wantEqual(t, slices.Sorted(maps.Keys(render(t, withMonitoring+component+": {enabled: false}"))), want)
	}
}

func TestWrongValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"schedular: {replicas: 1}":                                                              "schedular",
		"scheduler: {pluginArgs: {scoringStrategy: {type: Best}}}":                              "LeastNUMANodes",
		"scheduler: {config: {leaderElection: {leaderElect: false}}}":                           "leaderElect",
		"controller: {controllers: [labels]}":                                                   "features",
		"updater: {hiddenDirs: [../etc]}":                                                       "hiddenDirs",
		"updater: {impersonateNode: sometimes}":                                                 "impersonateNode",
		"image: {repository: 'example.com/numafit:v1'}":                                         "repository",
		"global: {imageRegistry: 'https://example.com'}":                                        "imageRegistry",
		"monitoring: {interval: 30}":                                                            "interval",
		"updater: {extraEnv: {GOGC: '50'}}":                                                     "extraEnv",
		"{routing: {enabled: true}, scheduler: {enabled: false}}":                               "does not run",
		"{routing: {enabled: true}, scheduler: {config: {profiles: [{schedulerName: other}]}}}": "does not run",
	} {
		output, err := run(t, helmBinary(), offline(t, chartDir(), values)...)
		if err == nil || !strings.Contains(output, want) {
			t.Errorf("%s: want an error that names %s, got %v\n%.500s", values, want, err, output)
		}
	}
}

type schemaNode struct {
	Properties map[string]schemaNode
	Items      *schemaNode
}

func TestSchemaKnowsEveryPluginArgument(t *testing.T) {
	var schema struct{ Definitions map[string]schemaNode }
	must(t, yaml.Unmarshal([]byte(readFile(t, inCheckout("manifests", "chart", "values.schema.json"))), &schema))
	wantEqual(t, schema.Definitions["pluginArgs"], schemaOf(reflect.TypeFor[config.NodeResourceTopologyMatchArgs]()))
}

func schemaOf(t reflect.Type) (node schemaNode) {
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem())
	case reflect.Slice:
		node.Items = new(schemaOf(t.Elem()))
	case reflect.Struct:
		node.Properties = map[string]schemaNode{}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				node.Properties[name] = schemaOf(field.Type)
			}
		}
	}
	return node
}
