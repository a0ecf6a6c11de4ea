package cpulist

import "testing"

func TestParse(t *testing.T) {
	for list, want := range map[string]int{
		"": 0, "3": 1, "0-3,8": 5, "0-8191": 8192,
		"0-99999999999": -1, "0-99999999999999999999": -1, "0-30000,0-30000": -1, "3-1": -1, "a": -1, "-1": -1,
	} {
		if got, err := Parse(list); (err != nil) != (want < 0) || err == nil && got.Size() != want {
			t.Errorf("Parse(%q) has %d CPUs and error %v, want %d (-1 for an error)", list, got.Size(), err, want)
		}
	}
}
