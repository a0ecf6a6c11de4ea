package snapshot

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/numafit/numafit/internal/updater/checkpoint"
)

func TestADoubtIsGivenUpOnceAndForgottenWhenItPasses(t *testing.T) {
	var p Patience
	start := time.Unix(1, 0)
	raise := func(at time.Duration, want bool) {
		t.Helper()
		p.Begin(start.Add(at))
		if got := p.Overdue("x", time.Second); got != want {
			t.Fatalf("at %s overdue is %t", at, got)
		}
	}
	raise(0, false)
	// This scan is refused before it comes to the doubt.
	p.Begin(start.Add(time.Second / 2))
	raise(time.Second, true)
	if r := p.Settled(); !slices.Equal(r.New, []string{"x"}) || r.Lasting != 1 {
		t.Errorf("the first remainder is %+v", r)
	}
	raise(2*time.Second, true)
	if r := p.Settled(); r.New != nil || r.Lasting != 1 {
		t.Errorf("the second remainder is %+v", r)
	}
	p.Begin(start.Add(3 * time.Second))
	p.Settled()
	raise(4*time.Second, false)
	if r := p.Settled(); r.Pending != 1 {
		t.Errorf("the last remainder is %+v", r)
	}
}

func TestARunOfDifferentDoubtsEnds(t *testing.T) {
	var p Patience
	for second := range int(totalPatience/time.Second) + 1 {
		p.Begin(time.Unix(int64(1+second), 0))
		if got, want := p.Overdue(strconv.Itoa(second), time.Hour), second == int(totalPatience/time.Second); got != want {
			t.Errorf("after %d s overdue is %t", second, got)
		}
	}
}

func TestInventory(t *testing.T) {
	registered, dropped := &checkpoint.Devices{Resources: []string{gpu}}, &checkpoint.Devices{}
	for _, c := range []struct {
		name     string
		healthy  string
		recorded *checkpoint.Devices
		after    time.Duration
		want     string
	}{
		{"an unhealthy device is remembered", "a", registered, time.Hour, "ab"},
		{"so are all, while the plugin is registered", "", registered, time.Hour, "ab"},
		{"and no longer", "", dropped, time.Second, ""},
		{"without a checkpoint they are kept for a while", "", nil, pluginGrace, "ab"},
		{"as long as the kubelet keeps them", "", nil, pluginGrace + time.Second, ""},
		{"new IDs replace the old", "cd", registered, time.Second, "cd"},
	} {
		devices := func(ids string) (list []checkpoint.Device) {
			for id := range strings.SplitSeq(ids, "") {
				list = append(list, checkpoint.Device{Resource: gpu, ID: id})
			}
			return list
		}
		var v inventory
		v.update(devices("ab"), c.recorded, time.Unix(0, 0))
		v.update(devices(c.healthy), c.recorded, time.Unix(0, 0).Add(c.after))
		got := ""
		for _, d := range v.devices {
			got += d.ID
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
