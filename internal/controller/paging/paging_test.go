package paging

import (
	"context"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

// threePages serves pages of two nodes, and answers "expired" to the given continue token.
func threePages(t *testing.T, expired string) *toolscache.ListWatch {
	return &toolscache.ListWatch{ListWithContextFunc: func(_ context.Context, o metav1.ListOptions) (runtime.Object, error) {
		if o.Limit != 2 || o.ResourceVersion != "" {
			t.Errorf("the API server would not page this request: %+v", o)
		}
		if o.Continue == expired {
			return nil, apierrors.NewResourceExpired("compacted")
		}
		page := &corev1.NodeList{Items: make([]corev1.Node, 2)}
		page.ResourceVersion = "7"
		if n, _ := strconv.Atoi(o.Continue); n < 2 {
			page.Continue = strconv.Itoa(n + 1)
		}
		return page, nil
	}}
}

func toPod(any) (any, error) { return &corev1.Pod{}, nil }

func TestThePagesAreTransformedAndJoined(t *testing.T) {
	list, err := ListWatch(threePages(t, "never"), 2, toPod).ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		t.Fatal(err)
	}
	accessor, err := meta.ListAccessor(list)
	if err != nil {
		t.Fatal(err)
	}
	if n, version := meta.LenList(list), accessor.GetResourceVersion(); n != 6 || version != "7" {
		t.Fatalf("got %d objects at version %q, want 6 at 7", n, version)
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		t.Fatal(err)
	}
	if _, ok := items[5].(*corev1.Pod); !ok {
		t.Errorf("got a %T, want what the transform returns", items[5])
	}
}

func TestAnExpiredPageNeverYieldsPartOfTheList(t *testing.T) {
	if _, err := ListWatch(threePages(t, "2"), 2, toPod).ListWithContext(t.Context(), metav1.ListOptions{}); !apierrors.IsResourceExpired(err) {
		t.Errorf("got %v, want the expiry", err)
	}
}
