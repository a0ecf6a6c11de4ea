package emulation

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/featuregate"
	"k8s.io/kubernetes/pkg/features"
)

// answers is an API server whose reply to the nth request for its version is a function of n. An empty reply is an outage.
type answers struct {
	asked int
	reply func(n int) string
	// podGroups is the status of a list of them, or 0 if they are not served.
	podGroups int
}

func (a *answers) RoundTrip(r *http.Request) (*http.Response, error) {
	if !r.Close {
		return nil, errors.New("a connection that is kept would reach only one of the servers")
	}
	status, body := a.podGroups, `{"resources": [{"name": "podgroups"}]}`
	switch path := r.URL.Path; {
	case path == "/version":
		status, body = http.StatusOK, a.reply(a.asked)
		a.asked++
	case a.podGroups == 0:
		status = http.StatusNotFound
	case path == "/apis/scheduling.k8s.io/v1beta1":
		status = http.StatusOK
	}
	if body == "" {
		return nil, errors.New("connection refused")
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func serverOf(t *testing.T, reply func(n int) string, podGroups int) *server {
	s, err := newServer(&rest.Config{Host: "https://server.test", Transport: &answers{reply: reply, podGroups: podGroups}})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func always(gitVersion string) func(int) string { return func(int) string { return built(gitVersion) } }

var gangs = []featuregate.Feature{features.GenericWorkload}

func built(gitVersion string) string { return `{"gitVersion": "` + gitVersion + `"}` }

func TestTheChoiceFollowsTheServer(t *testing.T) {
	for _, tc := range []struct {
		name, reply string
		podGroups   int
		want        choice
		wantErr     string
	}{
		{name: "the oldest", reply: built("v1.32.0"), want: choice{version: "1.34", withoutDRA: true}},
		{name: "EKS", reply: `{"major": "1", "minor": "33+", "gitVersion": "v1.33.5-eks-3025e55"}`, want: choice{version: "1.34", withoutDRA: true}},
		{name: "GKE", reply: built("v1.34.1-gke.2037000"), want: choice{version: "1.34"}},
		{name: "k3s", reply: built("v1.35.2+k3s1"), want: choice{version: "1.35"}},
		{name: "a release candidate", reply: built("v1.36.0-rc.1"), want: choice{version: "1.36"}},
		{name: "newer than the scheduler", reply: built("v1.38.0"), want: choice{version: "1.37", gates: newerGates}},
		{name: "with PodGroups", reply: built("v1.37.0"), podGroups: http.StatusOK, want: choice{version: "1.37", gates: gangs}},
		{name: "with both", reply: built("v1.38.0"), podGroups: http.StatusOK, want: choice{version: "1.37", gates: slices.Concat(newerGates, gangs)}},
		{name: "with PodGroups that are forbidden", reply: built("v1.37.0"), podGroups: http.StatusForbidden, want: choice{version: "1.37"}},
		{name: "with PodGroups that cannot be listed", reply: built("v1.37.0"), podGroups: http.StatusInternalServerError, want: choice{version: "1.37"}},
		{name: "emulating", reply: `{"gitVersion": "v1.36.3", "emulationMajor": "1", "emulationMinor": "33"}`, want: choice{version: "1.34", withoutDRA: true}},
		{name: "emulating, with a vendor's plus", reply: `{"gitVersion": "v1.36.3", "emulationMajor": "1", "emulationMinor": "35+"}`, want: choice{version: "1.35"}},
		{name: "too old", reply: built("v1.31.14"), wantErr: "is Kubernetes 1.31, and numafit's scheduler needs 1.32 or later"},
		{name: "a proxy's page", reply: "<html>", wantErr: "unable to parse the server version"},
		{name: "no version", reply: built("devel"), wantErr: `"devel"`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got choice
			offered, err := serverOf(t, func(int) string { return tc.reply }, tc.podGroups).ask(t.Context())
			if err == nil {
				got, err = choose(offered)
			}
			if (err != nil) != (tc.wantErr != "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Fatalf("error = %v, want %q", err, tc.wantErr)
			}
			if !reflect.DeepEqual(got, tc.want) {
				t.Errorf("choice = %+v, want %+v", got, tc.want)
			}
		})
	}
}

func TestOnlyALastingChangeOfChoiceRestarts(t *testing.T) {
	plain, withGangs := choice{version: "1.37"}, choice{version: "1.37", gates: gangs}
	for _, tc := range []struct {
		name      string
		reply     func(n int) string
		podGroups int
		// running is the scheduler's choice, or that for 1.33 if it is zero. users are the user's own gates.
		running choice
		users   []featuregate.Feature
		// want is the new release, or empty for no restart.
		want string
	}{
		{name: "an upgrade with the same choice", reply: func(int) string { return built("v1.33.1") }},
		{name: "an outage", reply: func(int) string { return "" }},
		{name: "one old server among five", reply: func(n int) string {
			if n%5 == 4 {
				return built("v1.33.1")
			}
			return built("v1.34.0")
		}},
		{name: "an upgrade that brings DRA, after an outage", want: "1.34", reply: func(n int) string {
			if n < 3 {
				return ""
			}
			return built("v1.34.0")
		}},
		{name: "a downgrade past the oldest", want: "1.31", reply: func(int) string { return built("v1.31.0") }},
		{name: "an upgrade that brings gates", running: plain, reply: always("v1.38.0"), want: "1.38"},
		{name: "PodGroups come", running: plain, reply: always("v1.37.0"), podGroups: http.StatusOK, want: "1.37"},
		{name: "they come, and the user has set the gate", running: plain, users: gangs, reply: always("v1.37.0"), podGroups: http.StatusOK},
		{name: "they stay", running: withGangs, reply: always("v1.37.0"), podGroups: http.StatusOK},
		{name: "they go", running: withGangs, reply: always("v1.37.0"), want: "1.37"},
		{name: "the right to them goes", running: withGangs, reply: always("v1.37.0"), podGroups: http.StatusForbidden, want: "1.37"},
		{name: "the server is too busy to list them", running: withGangs, reply: always("v1.37.0"), podGroups: http.StatusTooManyRequests},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				got := ""
				if tc.running.version == "" {
					tc.running = choice{version: "1.34", withoutDRA: true}
				}
				suits := func(o offer) bool { return tc.running.suits(o, sets.New(tc.users...).Has) }
				if latest := serverOf(t, tc.reply, tc.podGroups).waitForChange(ctx, suits); latest != nil {
					got = latest.release.String()
				}
				if got != tc.want {
					t.Errorf("restarts for %q, want %q", got, tc.want)
				}
			})
		})
	}
}

func TestTheUsersOwnGatesWin(t *testing.T) {
	for flag, want := range map[string][]featuregate.Feature{
		"":                            slices.Concat(newerGates, gangs),
		"GenericWorkload=false":       newerGates,
		"AllAlpha=false":              gangs,
		"AllBeta=false":               newerGates,
		"DRAListTypeAttributes=false": {features.DRAOptionalNodeOperations, features.GenericWorkload},
	} {
		t.Run(flag, func(t *testing.T) {
			gates := feature.DefaultMutableFeatureGate.DeepCopy()
			e := &emulator{choice: choice{gates: slices.Concat(newerGates, gangs)}}
			if err := errors.Join(gates.Set(flag), e.setGates(gates)); err != nil {
				t.Fatal(err)
			}
			got := slices.DeleteFunc(slices.Concat(newerGates, gangs), func(gate featuregate.Feature) bool { return !gates.Enabled(gate) })
			if !slices.Equal(got, want) {
				t.Errorf("the gates that are on are %v, want %v", got, want)
			}
		})
	}
}
