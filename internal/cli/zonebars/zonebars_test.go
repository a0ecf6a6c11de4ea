package zonebars_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/numafit/numafit/internal/cli/zonebars"
)

func TestDraw(t *testing.T) {
	type bars = []zonebars.Bar
	for _, tc := range []struct {
		name  string
		zones []zonebars.Zone
		want  []string
	}{
		{
			name: "resources line up, also where a zone lacks one",
			zones: []zonebars.Zone{
				{Name: "zone 0", Bars: bars{{Resource: "cpu", Unavailable: 1, Used: 2, InFlight: 1, Free: 8}, {Resource: "gpu", Free: 2}}},
				{Name: "zone 10", Bars: bars{{Resource: "gpu", Used: 1}}, Note: "trainer"},
			},
			want: []string{
				"zone 0   cpu ×██▒········ 8/11 free   gpu ·· 2/2 free",
				"zone 10                               gpu █  0/1 free   trainer",
			},
		},
		{
			name:  "a small remainder still shows in a scaled bar",
			zones: []zonebars.Zone{{Name: "0", Bars: bars{{Resource: "memory", Used: 63 << 30, Free: 1 << 29, Bytes: true}}}},
			want:  []string{"0  memory ███████████████· 512Mi/63.5Gi free"},
		},
		{
			name: "a long row wraps",
			zones: []zonebars.Zone{{Name: "0", Bars: bars{
				{Resource: "cpu", Free: 32}, {Resource: "example.com/a-device-with-a-long-name", Used: 8},
			}}},
			want: []string{
				"0  cpu ································ 32/32 free",
				"   example.com/a-device-with-a-long-name ████████ 0/8 free",
			},
		},
		{
			name:  "control codes and negative amounts do no harm",
			zones: []zonebars.Zone{{Name: "\x1b[2J", Bars: bars{{Resource: "a\nb", Used: -3}}}},
			want:  []string{`\x1b[2J  a\nb  0/0 free`},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := zonebars.For(&bytes.Buffer{}).Draw("", tc.zones)
			if diff := cmp.Diff(strings.Join(tc.want, "\n")+"\n", got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestLegendNamesOnlyWhatIsDrawn(t *testing.T) {
	zones := []zonebars.Zone{{Bars: []zonebars.Bar{{Used: 1, Free: 1}}}}
	want := "\x1b[34m█\x1b[0m in use   \x1b[32m·\x1b[0m free"
	if got := (zonebars.Painter{Colour: true}).Legend(zones); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
