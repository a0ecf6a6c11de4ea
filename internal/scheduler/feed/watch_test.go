package feed

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAPodThatWasReplacedUnderItsNameIsDeletedFirst(t *testing.T) {
	var got []string
	changed := splitReplacements(
		func(old, pod *v1.Pod) { got = append(got, fmt.Sprintf("%s is new: %t", pod.UID, old == nil)) },
		func(pod *v1.Pod) { got = append(got, fmt.Sprintf("%s is deleted", pod.UID)) })
	first, second := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "a"}}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "b"}}
	changed(nil, first)
	changed(first, first)
	changed(first, second)
	if want := []string{"a is new: true", "a is new: false", "a is deleted", "b is new: true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
