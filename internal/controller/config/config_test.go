package config

import (
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/numafit/numafit/internal/health"
)

const example = `# nfd-master.conf
enableTaints: true
extraLabelNs: [a.example, b.example]
labelWhiteList: "^cpu-"
resyncPeriod: 2h
restrictions:
  disableAnnotations: true
  nodeFeatureNamespaceSelector:
    matchLabels: {trusted: "yes"}
leaderElection:
  leaseDuration: 30s
`

func parse(t *testing.T, file string, args ...string) (*Config, *flag.FlagSet, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "master.conf")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	fs := flag.NewFlagSet("controller", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.Int("v", 0, "")
	fs.Uint64("log_file_max_size", 0, "")
	c, err := Parse(fs, append([]string{"-config", path}, args...))
	return c, fs, err
}

func mustParse(t *testing.T, file string, args ...string) *Config {
	t.Helper()
	c, _, err := parse(t, file, args...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAFileOfCommentsLeavesTheDefaults(t *testing.T) {
	c := mustParse(t, "# noPublish: true\n")
	want := Default()
	want.Ports = []health.Port{{Flag: "-port", Number: 8080}}
	if diff := cmp.Diff(want, c); diff != "" {
		t.Error(diff)
	}
	if !c.Runs(GC) || c.Runs(Features) || c.Runs(Groups) {
		t.Errorf("default controllers are %v, want gc alone", c.Controllers)
	}
}

func TestTheFileSetsOnlyWhatItNames(t *testing.T) {
	c := mustParse(t, example)
	if !c.EnableTaints || !c.Restrictions.DisableAnnotations || c.ResyncPeriod.Duration != 2*time.Hour {
		t.Errorf("the file was not applied: %+v", c.File)
	}
	if !c.Restrictions.AllowOverwrite || c.LeaderElection.RenewDeadline.Duration != 10*time.Second {
		t.Errorf("defaults beside the file's settings were lost: %+v", c.File)
	}
	if !c.LabelPattern.MatchString("cpu-model") || c.LabelPattern.MatchString("kernel") {
		t.Errorf("label pattern is %v", c.LabelPattern)
	}
	if !c.NamespaceSelector.Matches(labels.Set{"trusted": "yes"}) || c.NamespaceSelector.Matches(labels.Set{}) {
		t.Errorf("namespace selector is %v", c.NamespaceSelector)
	}
}

func TestFlagsBeatOptionsWhichBeatTheFile(t *testing.T) {
	got := mustParse(t, example, "-enable-taints=false", "-extra-label-ns", "c.example, d.example,",
		"-options", `{"resyncPeriod": 60000000000, "nfdApiParallelism": 3}`, "-nfd-api-parallelism=4").File

	want := mustParse(t, example).File
	want.EnableTaints = false
	want.ExtraLabelNs = []string{"c.example", "d.example"}
	want.ResyncPeriod.Duration = time.Minute
	want.NfdAPIParallelism = 4
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheFileAsPeopleSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(example)
	if err != nil {
		t.Fatal(err)
	}
	want := mustParse(t, example).File
	for name, file := range map[string]string{
		"CRLF":             strings.ReplaceAll(example, "\n", "\r\n"),
		"BOM":              "\ufeff" + example,
		"UTF-16":           utf16,
		"document markers": "# header\n---\n" + example + "---\n",
		"two documents":    strings.Replace(example, "restrictions:", "---\nrestrictions:", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustParse(t, file).File); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnUnknownKeyIsAWarning(t *testing.T) {
	c := mustParse(t, "restrictions: {disableLables: true}\nnoPublish: true")
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "disableLables") || !c.NoPublish {
		t.Errorf("warnings %q, noPublish %t", c.Warnings, c.NoPublish)
	}
}

func TestOfTwoEqualKeysTheLastCountsWithAWarning(t *testing.T) {
	c := mustParse(t, "noPublish: false\nnoPublish: true")
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "already set on line 1") || !c.NoPublish {
		t.Errorf("warnings %q, noPublish %t", c.Warnings, c.NoPublish)
	}
}

func TestTheKlogSectionSetsFlagsThatWereNotGiven(t *testing.T) {
	_, fs, err := parse(t, "klog: {v: 4, logFileMaxSize: 18000000}", "-v=1")
	if err != nil {
		t.Fatal(err)
	}
	if v, size := fs.Lookup("v").Value.String(), fs.Lookup("log_file_max_size").Value.String(); v != "1" || size != "18000000" {
		t.Errorf("v = %s, log_file_max_size = %s", v, size)
	}
}

func TestGates(t *testing.T) {
	c := mustParse(t, "", "-controllers=features", "-feature-gates=NodeFeatureGroupAPI=true,DisableAutoPrefix=true,NodeFeatureAPI=true")
	if !c.Runs(Groups) || !c.DisableAutoPrefix {
		t.Errorf("controllers %v, DisableAutoPrefix %t", c.Controllers, c.DisableAutoPrefix)
	}
	if mustParse(t, "", "-feature-gates=NodeFeatureGroupAPI=true").Runs(Groups) {
		t.Error("a gate started groups beside gc alone")
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, tc := range []struct{ file, arg, want string }{
		{arg: "-capacity-max-placeholders=0", want: "-capacity-max-placeholders must be from 1 to 20000"},
		{arg: "-capacity-max-rounds=-1", want: "-capacity-max-rounds must be from 1 to 100"},
		{arg: "-capacity-scheduler-names=,", want: "-capacity-scheduler-names is empty"},
		{arg: "-capacity-configmap=a,b=c", want: `-capacity-configmap "a,b=c" must be`},
		{arg: "-controllers=gc,feature", want: `unknown controller "feature"`},
		{arg: "-controllers=", want: "-controllers is empty"},
		{arg: "stray", want: `unexpected argument "stray"`},
		{arg: "-config=/no/such/file", want: "/no/such/file"},
		{arg: "-nfd-api-parallelism=0", want: "at least 1"},
		{arg: "-instance=a/b", want: `-instance "a/b"`},
		{arg: "-port=70000", want: "-port"},
		{arg: "-label-whitelist=(", want: "missing closing )"},
		{arg: "-feature-gates=Turbo=true", want: `unknown gate "Turbo"`},
		{arg: "-feature-gates=DisableAutoPrefix", want: "Name=true"},
		{arg: "-grpc-health=70000", want: "-grpc-health"},
		{arg: "-enable-nodefeature-api=false", want: "no gRPC API"},
		{arg: "-crd-controller=false", want: "master.crdController"},
		{arg: "-resource-labels=a", want: "use extendedResources"},
		{arg: "-options=[1]", want: "-options"},
		{file: "resyncPeriod: soon", want: `"soon" is not a duration`},
		{file: "resyncPeriod: 60", want: "give it a unit"},
		{file: "enableTaints: maybe", want: "enableTaints must be of type bool, not string"},
		{file: "a: b\n c: d", want: "line 2"},
		{file: "leaderElection: {leaseDuration: 5s}", want: "leaseDuration (5s) > renewDeadline (10s)"},
		{file: "restrictions: {nodeFeatureNamespaceSelector: {matchExpressions: [{key: a, operator: Near}]}}", want: "Near"},
	} {
		t.Run(tc.file+tc.arg, func(t *testing.T) {
			_, _, err := parse(t, tc.file, strings.Fields(tc.arg)...)
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want an error with %q", err, tc.want)
			}
		})
	}
}
