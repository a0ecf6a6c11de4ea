package install

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/util/feature"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/apis/config/scheme"
	"k8s.io/kubernetes/pkg/kubelet/apis/config/validation"
)

func TestKubeletAcceptsTheExampleConfig(t *testing.T) {
	_, codecs, err := scheme.NewSchemeAndCodecs(serializer.EnableStrict)
	must(t, err)
	config := &kubeletconfig.KubeletConfiguration{}
	_, _, err = codecs.UniversalDecoder().Decode([]byte(readFile(t, inCheckout("manifests", "examples", "kubelet-config.yaml"))), nil, config)
	must(t, err)
	config.FailCgroupV1 = false // It would check the machine that runs this test.
	must(t, validation.ValidateKubeletConfiguration(config, feature.DefaultFeatureGate))

	// The memory manager checks this sum later, when the kubelet starts it.
	reserved := resource.MustParse(config.SystemReserved["memory"])
	reserved.Add(resource.MustParse(config.EvictionHard["memory.available"]))
	wantEqual(t, config.ReservedMemory[0].Limits.Memory().Value(), reserved.Value())
}
