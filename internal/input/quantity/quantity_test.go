package quantity

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

var costly = []string{"1e-999999999", "1E999999999", "e+999999999", "-.5e-999999999", strings.Repeat("9", 300_000), "0." + strings.Repeat("0", 300_000) + "1Ki"}

func TestParse(t *testing.T) {
	for _, text := range []string{"0", "4", "500m", "2Gi", "1E", "8Ei", "12e6", "1e-9", "9223372036854775807"} {
		if got, err := Parse(text); err != nil || !got.Equal(resource.MustParse(text)) {
			t.Errorf("Parse(%q) = %v, %v", text, got, err)
		}
	}
	for _, text := range costly {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), "out of range") || len(err.Error()) > 200 {
			t.Errorf("Parse(%.20q): error = %.200v", text, err)
		}
	}
	if _, err := Parse("4 cores"); err == nil || !strings.Contains(err.Error(), `"4 cores" is not a quantity`) {
		t.Errorf("error = %v", err)
	}
}

func TestUnmarshalNamesTheFieldOfABadQuantity(t *testing.T) {
	for _, tc := range []struct{ name, format, path string }{
		{"in a map", `{"spec": {"containers": [{}, {"resources": {"limits": {"cpu": %q}}}]}}`, "spec.containers[1].resources.limits.cpu"},
		{"behind an inlined struct and pointers", `{"spec": {"volumes": [{"emptyDir": {"sizeLimit": %q}}]}}`, "spec.volumes[0].emptyDir.sizeLimit"},
		{"in a key that is given again", `{"spec": {"overhead": {"cpu": %q, "cpu": "1"}}}`, "spec.overhead.cpu"},
		{"between spaces", `{"spec": {"overhead": {"cpu": " %s "}}}`, "spec.overhead.cpu"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for _, text := range append([]string{"1GB", "1e1.5"}, costly...) {
				err := Unmarshal(fmt.Appendf(nil, tc.format, text), &v1.Pod{})
				if err == nil || !strings.HasPrefix(err.Error(), tc.path+": ") {
					t.Errorf("%.20q: error = %v", text, err)
				}
			}
		})
	}
}

func TestUnmarshalRefusesABareNumber(t *testing.T) {
	if err := Unmarshal([]byte(`{"cpu":1e-999999999}`), &v1.ResourceList{}); err == nil || !strings.Contains(err.Error(), "out of range") {
		t.Errorf("error = %v", err)
	}
}

func TestTextThatOnlyLooksLikeAQuantityIsKept(t *testing.T) {
	var pod v1.Pod
	err := Unmarshal([]byte(`{"metadata": {"labels": {"cpu": "12e45678"}, "creationTimestamp": null},
		"spec": {"later": "1e-999999999", "overhead": {"cpu": 2, "memory": null}}}`), &pod)
	if err != nil || pod.Labels["cpu"] != "12e45678" || pod.Spec.Overhead.Cpu().Value() != 2 {
		t.Errorf("labels %v, overhead %v, error %v", pod.Labels, pod.Spec.Overhead, err)
	}
}

func TestUnmarshalNamesOtherFaultsWithoutGosTypes(t *testing.T) {
	for text, want := range map[string]string{
		`{"spec": {"containers": {}}}`:         "spec.containers: expected array, found object",
		`{"spec": {"containers": ["a"]}}`:      "spec.containers[0]: expected object, found string",
		`{"spec": {"priority": 1.5}}`:          "spec.priority: expected int32, found 1.5",
		`{"spec": {"later": 1, "later": "1"}}`: "spec.later: the field is set twice",
	} {
		if err := Unmarshal([]byte(text), &v1.Pod{}); err == nil || err.Error() != want {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

// Whatever Unmarshal lets through to the parser, Parse would have too.
func FuzzUnmarshal(f *testing.F) {
	for _, seed := range []string{`"2Gi"`, `1e3`, `" 1e-999999999"`, `"\u0031e999"`, "\"\u00a01e999\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		var q resource.Quantity
		if Unmarshal([]byte(value), &q) != nil || strings.TrimSpace(value) == "null" {
			return
		}
		if _, err := Parse(strings.TrimSpace(strings.Trim(strings.TrimSpace(value), `"`))); err != nil {
			t.Errorf("Unmarshal took %q, of which Parse says: %v", value, err)
		}
	})
}
