package checkpoint

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/test/fuzzbound"
)

const (
	cpuState    = `{"policyName": "static", "entries": {"a": {"init": "2-5", "app": "2"}, "b": {"app": "6"}}, "podEntries": {"b": {"cpuSet": "6-7"}}}`
	memoryState = `{"policyName": "Static",
		"machineState": {"8": {"numberOfAssignments": 2, "cells": [8], "memoryMap": {"memory": {"allocatable": 10, "free": 7}}}},
		"entries": {"a": {"app": [{"numaAffinity": [8], "type": "memory", "size": 3}, {"numaAffinity": [8], "type": "hugepages-2Mi", "size": 0}]}}}`
	deviceState = `{"Data": {"RegisteredDevices": {"x/gpu": ["g"], "x/nic": []}, "PodDeviceEntries": [
		{"PodUID": "a", "ContainerName": "app", "ResourceName": "x/nic", "DeviceIDs": {"-1": ["n"]}, "AllocResp": "AA=="},
		{"PodUID": "a", "ContainerName": "app", "ResourceName": "x/gpu", "DeviceIDs": {"0": ["g"], "8": ["g"]}}]}}`
)

func TestParseCPU(t *testing.T) {
	want := &CPU{Policy: "static", Pods: map[types.UID]map[string]cpuset.CPUSet{
		"a": {"init": cpuset.New(2, 3, 4, 5), "app": cpuset.New(2)},
		"b": {WholePod: cpuset.New(6, 7)},
	}}
	for name, content := range map[string]string{
		"at the top level": cpuState,
		"in a string":      `{"policyName": "static", "entries": {"old": {"app": "9"}}, "data": ` + strconv.Quote(cpuState) + "}",
	} {
		got, err := ParseCPU([]byte(content))
		if diff := cmp.Diff(want, got, cmp.Comparer(cpuset.CPUSet.Equals)); err != nil || diff != "" {
			t.Errorf("%s: error %v, difference %s", name, err, diff)
		}
	}
}

func TestParseMemory(t *testing.T) {
	want := &Memory{
		Policy: "Static",
		Zones:  map[int]Zone{8: {Assignments: 2, Cells: []int{8}, Memory: map[string]Pool{"memory": {Allocatable: 10, Free: 7}}}},
		Pods:   map[types.UID]map[string][]Block{"a": {"app": {{"hugepages-2Mi", 0, []int{8}}, {"memory", 3, []int{8}}}}},
	}
	got, err := ParseMemory([]byte(memoryState))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference %s", err, diff)
	}
}

func TestParseDevices(t *testing.T) {
	want := &Devices{
		Resources: []string{"x/gpu", "x/nic"},
		Healthy:   []Device{{"x/gpu", "g", nil}},
		Pods:      map[types.UID]map[string][]Device{"a": {"app": {{"x/gpu", "g", []int{0, 8}}, {"x/nic", "n", nil}}}},
	}
	got, err := ParseDevices([]byte(deviceState))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference %s", err, diff)
	}
}

func write(t *testing.T, content string, path ...string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Join(path[:len(path)-1]...), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(path...), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestTheLastGoodCopyStandsInForADamagedOne(t *testing.T) {
	store := Store{Dir: t.TempDir()}
	expect := func(when string, changed, hasCPU, fails bool) {
		t.Helper()
		gotChanged, _ := store.Refresh()
		if state, err := store.State(); gotChanged != changed || (state.CPU != nil) != hasCPU || (err != nil) != fails {
			t.Errorf("%s: changed is %t, the state %+v and the error %v", when, gotChanged, state, err)
		}
	}
	expect("with no file", false, false, false)
	write(t, "{}", store.Dir, CPUFile)
	expect("with a file that was never good", true, false, true)
	write(t, cpuState, store.Dir, CPUFile)
	expect("with a good file", true, true, false)
	expect("with the same file", false, true, false)
	write(t, "", store.Dir, CPUFile)
	expect("with an emptied file", true, true, true)
	expect("with the same emptied file", false, true, true)
	if err := os.Remove(filepath.Join(store.Dir, CPUFile)); err != nil {
		t.Fatal(err)
	}
	expect("with a removed file", true, false, false)
}

func TestTheDeviceCheckpointIsFoundInEitherPlace(t *testing.T) {
	root, fixedDir := t.TempDir(), t.TempDir()
	store := Store{Source: func() (Files, error) { return ReadFiles(root, fixedDir), nil }}
	resources := func() int {
		_, _ = store.Refresh()
		state, err := store.State()
		if err != nil || state.Devices == nil {
			t.Fatalf("got %+v and error %v", state, err)
		}
		return len(state.Devices.Resources)
	}
	write(t, `{"Data": {}}`, fixedDir, DeviceFile)
	fixed := resources()
	write(t, deviceState, root, PluginDir, DeviceFile)
	if own := resources(); fixed != 0 || own != 2 {
		t.Errorf("got %d resources from the fixed folder and %d from the root, want 0 and 2", fixed, own)
	}
}

func TestTheDeviceCheckpointOfAnEarlierKubeletIsRecognised(t *testing.T) {
	store := Store{Dir: t.TempDir()}
	write(t, deviceState, store.Dir, PluginDir, DeviceFile)
	write(t, "", store.Dir, PluginDir, "kubelet.sock")
	_, _ = store.Refresh()
	for started, want := range map[time.Duration]bool{-time.Hour: true, time.Hour: false} {
		if err := os.Chtimes(filepath.Join(store.Dir, PluginDir, "kubelet.sock"), time.Time{}, time.Now().Add(started)); err != nil {
			t.Fatal(err)
		}
		if got := store.DevicesAreCurrent(); got != want {
			t.Errorf("with a kubelet that started %s after the write, current is %t", started, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{cpuState, memoryState, deviceState, `{"data": ` + strconv.Quote(memoryState) + "}"} {
		f.Add([]byte(seed))
	}
	// A plain parser would take gigabytes or minutes for these.
	var containers, zones, entries []string
	for i := range 20_000 {
		containers = append(containers, fmt.Sprintf(`"c%d": "0-32000"`, i))
		zones = append(zones, fmt.Sprintf(`"%d": ["g"]`, i))
		entries = append(entries, fmt.Sprintf(`{"DeviceIDs": {"0": ["g%d"]}}`, i))
	}
	f.Add([]byte(`{"policyName": "static", "entries": {"a": {` + strings.Join(containers, ",") + "}}}"))
	f.Add([]byte(`{"Data": {"PodDeviceEntries": [{"DeviceIDs": {` + strings.Join(zones, ",") + "}}]}}"))
	f.Add([]byte(`{"Data": {"PodDeviceEntries": [` + strings.Join(entries, ",") + "]}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		defer fuzzbound.Start(t)()
		_, cpuErr := ParseCPU(data)
		_, memoryErr := ParseMemory(data)
		devices, devicesErr := ParseDevices(data)
		if !json.Valid(data) && (cpuErr == nil || memoryErr == nil || devicesErr == nil) {
			t.Error("a damaged file was accepted")
		}
		if devicesErr != nil {
			return
		}
		for _, containers := range devices.Pods {
			for _, held := range containers {
				if !slices.IsSortedFunc(held, CompareDevices) {
					t.Errorf("%v is not sorted", held)
				}
			}
		}
	})
}
