package install

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const everything = withMonitoring + "routing: {enabled: true}\n"

func last[T any](list []T) T { return list[len(list)-1] }

func TestCommonLabelsReachEverythingButSelectors(t *testing.T) {
	t.Parallel()
	plain := render(t, everything)
	all := render(t, everything+`
commonLabels: {team: "1", app.kubernetes.io/name: mine}
commonAnnotations: {example.com/owner: "a: b"}
`)
	for key, object := range all {
		if labels := object.GetLabels(); labels["team"] != "1" || labels["app.kubernetes.io/name"] != "numafit" || object.GetAnnotations()["example.com/owner"] != "a: b" {
			t.Errorf("%s has the labels %v and the annotations %v", key, labels, object.GetAnnotations())
		}
		got, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "selector")
		want, _, _ := unstructured.NestedFieldNoCopy(plain[key].Object, "spec", "selector")
		wantEqual(t, got, want)
	}
	for _, template := range podTemplates(t, all) {
		wantEqual(t, []string{template.Labels["team"], template.Annotations["example.com/owner"]}, []string{"1", "a: b"})
	}
}

func TestTheUpdaterHasAHeartbeatWhenAnotherSchedulerReadsIt(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"":                            "",
		"scheduler: {enabled: false}": "10s",
		"{scheduler: {enabled: false}, updater: {heartbeat: 0s}}": "0s",
		"updater: {heartbeat: 1m}":                                "1m",
	} {
		got := ""
		for _, arg := range typed[appsv1.DaemonSet](t, render(t, values), "DaemonSet/numafit-updater").Spec.Template.Spec.Containers[0].Args {
			if period, ok := strings.CutPrefix(arg, "-heartbeat="); ok {
				got = period
			}
		}
		wantEqual(t, got, want)
	}
}

func TestNamesCanBeOverridden(t *testing.T) {
	t.Parallel()
	for values, prefix := range map[string]string{"fullnameOverride: numa": "numa", "nameOverride: pinned": "numafit-pinned"} {
		all := render(t, values)
		template := typed[appsv1.Deployment](t, all, "Deployment/"+prefix+"-scheduler").Spec.Template
		typed[v1.ServiceAccount](t, all, "ServiceAccount/"+template.Spec.ServiceAccountName)
	}
}

func TestTheGlobalRegistryReplacesTheImages(t *testing.T) {
	t.Parallel()
	for repository, want := range map[string]string{
		"localhost/numafit":               "mirror.example.com/numafit:v1",
		"registry.example.com/ml/numafit": "mirror.example.com/ml/numafit:v1",
		"registry:5000/numafit":           "mirror.example.com/numafit:v1",
		"ml/numafit":                      "mirror.example.com/ml/numafit:v1",
	} {
		spec := podTemplates(t, render(t, `
global: {imageRegistry: mirror.example.com/, imagePullSecrets: [a, {name: b}]}
image: {repository: "`+repository+`", tag: v1, pullSecrets: [{name: a}]}`))["updater"].Spec
		wantEqual(t, spec.Containers[0].Image, want)
		wantEqual(t, spec.ImagePullSecrets, []v1.LocalObjectReference{{Name: "a"}, {Name: "b"}})
	}
}

func TestEachProgramTakesTheUsualExtras(t *testing.T) {
	t.Parallel()
	const extras = `
  extraEnv: [{name: GOGC, value: "50"}]
  extraVolumes: [{name: extra, secret: {secretName: s}}]
  extraVolumeMounts: [{name: extra, mountPath: /extra}]
  updateStrategy: {rollingUpdate: {maxUnavailable: 3}}
`
	all := render(t, "monitoring: {serviceMonitor: true, interval: 1m30s}\nscheduler:"+extras+"updater:"+extras+"controller:"+extras)
	for _, template := range podTemplates(t, all) {
		container := template.Spec.Containers[0]
		wantEqual(t, last(container.Env), v1.EnvVar{Name: "GOGC", Value: "50"})
		wantEqual(t, last(container.VolumeMounts), v1.VolumeMount{Name: "extra", MountPath: "/extra"})
		wantEqual(t, last(template.Spec.Volumes).Secret.SecretName, "s")
	}
	wantEqual(t, typed[appsv1.DaemonSet](t, all, "DaemonSet/numafit-updater").Spec.UpdateStrategy.RollingUpdate.MaxUnavailable.IntValue(), 3)
	for _, key := range []string{"Deployment/numafit-scheduler", "Deployment/numafit-controller"} {
		wantEqual(t, typed[appsv1.Deployment](t, all, key).Spec.Strategy.RollingUpdate.MaxUnavailable.IntValue(), 3)
	}
	endpoints, _, err := unstructured.NestedSlice(all["ServiceMonitor/numafit"].Object, "spec", "endpoints")
	must(t, err)
	for _, endpoint := range endpoints {
		wantEqual[any](t, endpoint.(map[string]any)["interval"], "1m30s")
	}
}
