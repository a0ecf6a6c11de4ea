package feed

import (
	"slices"
	"testing"
)

func TestAListIsToldFromAWatch(t *testing.T) {
	stored := "12"
	d := relistDetector{stored: func() string { return stored }}
	listed := func(versions ...string) []string {
		return slices.DeleteFunc(versions, func(version string) bool { return !d.isListed(version) })
	}
	if got := listed("9", "10", "12"); len(got) > 0 {
		t.Errorf("of a watch, %v count as listed", got)
	}
	// The watch breaks twice. Each list has an unchanged pod first, and the watch goes on after it.
	stored = "30"
	if got, want := listed("10", "20", "25", "15", "31"), []string{"10", "20", "25", "15"}; !slices.Equal(got, want) {
		t.Errorf("got %v as listed, want %v", got, want)
	}
	stored = "100"
	if got, want := listed("10", "99", "101"), []string{"10", "99"}; !slices.Equal(got, want) {
		t.Errorf("got %v as listed, want %v", got, want)
	}
}
