package apiclient

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// server is a scripted API server in memory, so that it can run on synctest's clock. Like one before 1.34, it
// cannot stream a list. test/integration/updater has the real one.
type server struct {
	// failure returns the status and message with which a request fails, or 0.
	failure func(method, body string) (int, string)

	mu       sync.Mutex
	requests []string
	version  int
	watch    *io.PipeWriter
}

const metaType = `"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata`

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := func(code int, body io.ReadCloser) (*http.Response, error) {
		return &http.Response{StatusCode: code, Body: body, Header: http.Header{"Content-Type": {"application/json"}}}, nil
	}
	text := func(code int, format string, args ...any) (*http.Response, error) {
		return reply(code, io.NopCloser(strings.NewReader(fmt.Sprintf(format, args...))))
	}
	fail := func(code int, message string) (*http.Response, error) {
		return text(code, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": %q}`, code, message)
	}
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	if strings.Contains(r.URL.Path, "/nodes/") {
		return text(200, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node", "uid": "node-uid"}}`)
	}
	isList := r.URL.Query().Has("fieldSelector")
	if !isList {
		s.requests = append(s.requests, r.Method)
	}
	if s.failure != nil {
		if code, message := s.failure(r.Method, string(body)); code != 0 {
			return fail(code, message)
		}
	}
	switch {
	case r.URL.Query().Has("sendInitialEvents"):
		return fail(422, "sendInitialEvents is forbidden")
	case r.URL.Query().Has("watch"):
		var stream *io.PipeReader
		stream, s.watch = io.Pipe()
		return reply(200, stream)
	case isList && path.Base(r.URL.Path) == "pods":
		return text(200, `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "1"}}`)
	case isList:
		return text(200, `{`+metaType+`List", "metadata": {"resourceVersion": "1"}}`)
	}
	s.version += 10
	return text(200, `{`+metaType+`", "metadata": {"name": "node", "resourceVersion": "%d"}}`, s.version)
}

// send delivers a watch event, and waits until the client has handled it.
func (s *server) send(t *testing.T, kind, object string) {
	t.Helper()
	s.mu.Lock()
	watch := s.watch
	s.mu.Unlock()
	if _, err := fmt.Fprintf(watch, `{"type": %q, "object": %s}`, kind, object); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
}

func (s *server) client(t *testing.T) *Client {
	t.Helper()
	c, err := New(&rest.Config{Host: "http://api.invalid", Transport: s}, "node", false)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var things = ObjectSpec{
	Resource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "things"},
	Name:     "node", Fields: []string{"zones"}, Patchable: true,
}

func thing(zones string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Thing", "metadata": map[string]any{"name": "node"}, "zones": zones,
	}}
}

func TestTwoWritesFindAWayAndKeepToIt(t *testing.T) {
	without := func(methods ...string) func(string, string) (int, string) {
		return func(method, _ string) (int, string) {
			if slices.Contains(methods, method) {
				return 403, `User "updater" cannot ` + strings.ToLower(method) + ` resource "things"`
			}
			return 0, ""
		}
	}
	for _, c := range []struct {
		name              string
		failure           func(method, body string) (int, string)
		requests, wantErr string
	}{
		{name: "with every right", requests: "PATCH PATCH"},
		{name: "without patch", failure: without("PATCH"), requests: "PATCH GET PUT GET PUT"},
		{name: "without update too", failure: without("PATCH", "PUT"), requests: "PATCH GET PUT", wantErr: "the updater needs the right to patch, or to get and update"},
		{name: "an owner that may not be changed", requests: "PATCH PATCH PATCH", failure: func(_, body string) (int, string) {
			if strings.Contains(body, "ownerReferences") {
				return 403, "cannot set an ownerRef on a resource you can't delete"
			}
			return 0, ""
		}},
		{name: "a refusal by admission is not blamed on a right", requests: "PATCH", wantErr: "writing things node: denied request",
			failure: func(string, string) (int, string) { return 403, "denied request" }},
		{name: "no CRD", requests: "PATCH POST", wantErr: "is the CRD things.example.com installed?",
			failure: func(string, string) (int, string) { return 404, "not found" }},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, ctx := &server{failure: c.failure}, logr.NewContext(t.Context(), logr.Discard())
			o := s.client(t).Object(things, func() {})
			_, err := o.Publish(ctx, thing("first"), false)
			if err == nil {
				_, err = o.Publish(ctx, thing("second"), false)
			}
			if got := strings.Join(s.requests, " "); got != c.requests || (err != nil) != (c.wantErr != "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
				t.Errorf("got %s and error %v, want %s and %q", got, err, c.requests, c.wantErr)
			}
		})
	}
}

func TestOnlyAnotherWritersChangeCallsForAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		o := s.client(t).Object(things, func() {})
		go o.Run(logr.NewContext(t.Context(), logr.Discard()))
		synctest.Wait()
		expect := func(when, zones string, want bool) {
			t.Helper()
			if wrote, err := o.Publish(t.Context(), thing(zones), false); wrote != want || err != nil {
				t.Fatalf("%s: wrote is %t, with error %v", when, wrote, err)
			}
		}
		event := func(kind string, version int) {
			s.send(t, kind, fmt.Sprintf(`{`+metaType+`", "metadata": {"name": "node", "resourceVersion": "%d"}}`, version))
		}
		expect("at first", "a", true)
		expect("with new content", "b", true)
		event("ADDED", 10)
		expect("while the watch delivers an earlier write", "b", false)
		event("MODIFIED", 20)
		expect("when it has caught up", "b", false)
		event("MODIFIED", 21)
		expect("after another's write", "b", true)
		event("DELETED", 31)
		expect("after a deletion", "b", true)

		s.send(t, "ERROR", `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`)
		time.Sleep(time.Minute)
		synctest.Wait()
		expect("after a gap in the watch", "b", true)
		expect("and then", "b", false)
	})
}

func TestThePodWatchAnnouncesWhatMatters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, notified := &server{}, make(chan struct{}, 100)
		w := s.client(t).WatchPods("", func() { notified <- struct{}{} })
		if got, _ := w.Get(); got.Synced {
			t.Error("synced before it has run")
		}
		go w.Run(t.Context())
		synctest.Wait()
		for i, step := range []struct {
			event, name, status string
			notifies            bool
			pods                int
			ended               []types.UID
		}{
			{"ADDED", "a", `{"phase": "Running"}`, true, 1, nil},
			{"MODIFIED", "a", `{"phase": "Running", "podIP": "192.0.2.1"}`, false, 1, nil},
			{"DELETED", "a", `{"phase": "Running"}`, true, 0, nil},
			{"ADDED", "b", `{"phase": "Running"}`, true, 1, nil},
			{"DELETED", "b", `{"phase": "Succeeded"}`, true, 0, []types.UID{"b"}},
		} {
			before := len(notified)
			meta, _ := json.Marshal(metav1.ObjectMeta{Name: step.name, UID: types.UID(step.name), ResourceVersion: fmt.Sprint(2 + i)})
			s.send(t, step.event, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": %s, "status": %s}`, meta, step.status))
			got, err := w.Get()
			if err != nil || !got.Synced || len(notified) > before != step.notifies || len(got.Pods) != step.pods || !slices.Equal(got.Ended, step.ended) {
				t.Errorf("after %+v: %d notifications, %+v and error %v", step, len(notified)-before, got, err)
			}
		}
	})
}

func TestAWatchSaysWhyItIsDownAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Minute)
		s := &server{failure: func(string, string) (int, string) {
			if time.Now().Before(back) {
				return 403, "no right yet"
			}
			return 0, ""
		}}
		w := s.client(t).WatchPods("", func() {})
		go w.Run(t.Context())
		synctest.Wait()
		if watching, err := w.Watching(); watching || err == nil || !strings.Contains(err.Error(), "no right yet") {
			t.Errorf("at first watching is %t, with error %v", watching, err)
		}
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		if watching, err := w.Watching(); !watching || err != nil {
			t.Errorf("later watching is %t, with error %v", watching, err)
		}
	})
}
