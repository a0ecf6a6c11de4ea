package topologywatch

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func TestAnUnreadableObjectDoesNotHideTheOthers(t *testing.T) {
	for name, amount := range map[string]string{
		"not a quantity":  "1e1.5",
		"a huge exponent": "1e-999999999",
		"300,000 digits":  strings.Repeat("9", 300_000),
	} {
		t.Run(name, func(t *testing.T) {
			var got list
			err := json.Unmarshal(fmt.Appendf(nil, `{"items": [
				{"zones": [{"resources": [{"available": %q}]}], "metadata": {"name": "bad", "resourceVersion": "7"}},
				{"zones": [{"resources": [{"available": "4"}]}], "metadata": {"name": "good"}}]}`, amount), &got)
			if err != nil {
				t.Fatal(err)
			}
			bad, good := got.Items[0], got.Items[1]
			if bad.Fault == nil || !strings.HasPrefix(bad.Fault.Error(), "zones[0].resources[0].available: ") {
				t.Errorf("fault = %v, want one that names the field", bad.Fault)
			}
			if bad.Name != "bad" || bad.ResourceVersion != "7" {
				t.Errorf("got %+v, want the object's metadata", bad.ObjectMeta)
			}
			if good.Fault != nil || good.Zones[0].Resources[0].Available.Value() != 4 {
				t.Errorf("got %+v, want the object whole", good)
			}
		})
	}
}

// serve returns a source whose every request gets the same answer.
func serve(t *testing.T, body string) *cache.ListWatch {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	source, err := Source(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func object(name, available string) string {
	return fmt.Sprintf(`{"apiVersion": "topology.node.k8s.io/v1alpha2", "attributes": [{"name": "long", "value": %q}], "kind": "NodeResourceTopology",
		"metadata": {"name": %q}, "zones": [{"resources": [{"available": %s}]}]}`, strings.Repeat("x", 5000), name, available)
}

func describe(obj any) string {
	switch obj := obj.(type) {
	case *Object:
		if obj.Fault != nil {
			return obj.Name + " is unreadable"
		}
		return obj.Name + " has " + obj.Zones[0].Resources[0].Available.String()
	case *metav1.Status:
		return string(obj.Reason)
	}
	return fmt.Sprintf("%T", obj)
}

func TestAWatchDeliversEachEvent(t *testing.T) {
	event := func(kind, obj string) string { return fmt.Sprintf(`{"type": %q, "object": %s}`+"\n", kind, obj) }
	first := event("ADDED", object("a", `"4Gi"`))
	for name, c := range map[string]struct {
		body string
		want []string
	}{
		"a bad object among good ones": {
			first + event("MODIFIED", object("b", `"1e-999999999"`)) + event("DELETED", object("c", "2")) + event("ADDED", object("d", "null")),
			[]string{"ADDED a has 4Gi", "MODIFIED b is unreadable", "DELETED c has 2", "ADDED d has 0"},
		},
		"an error from the server": {
			first + event("ERROR", `{"apiVersion": "v1", "kind": "Status", "metadata": {}, "reason": "Expired", "code": 410}`),
			[]string{"ADDED a has 4Gi", "ERROR Expired"},
		},
		"a cut connection is no error": {first + first[:len(first)/2], []string{"ADDED a has 4Gi"}},
		"text that is not JSON is one": {first + "<html>", []string{"ADDED a has 4Gi", "ERROR InternalError"}},
	} {
		t.Run(name, func(t *testing.T) {
			watch, err := serve(t, c.body).WatchWithContext(t.Context(), metav1.ListOptions{})
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for event := range watch.ResultChan() {
				got = append(got, string(event.Type)+" "+describe(event.Object))
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAListKeepsItsPlaceAndItsBadObjects(t *testing.T) {
	obj, err := serve(t, `{"apiVersion": "topology.node.k8s.io/v1alpha2", "items": [`+object("a", `"1e1.5"`)+","+object("b", `"8"`)+
		`], "kind": "NodeResourceTopologyList", "metadata": {"continue": "more", "resourceVersion": "7"}}`).ListWithContext(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	l := obj.(*list)
	got := []string{l.Continue, l.ResourceVersion, describe(&l.Items[0]), describe(&l.Items[1])}
	if diff := cmp.Diff([]string{"more", "7", "a is unreadable", "b has 8"}, got); diff != "" {
		t.Error(diff)
	}
}
