package differential

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

var (
	soak = os.Getenv("NUMAFIT_SOAK") == "1"
	// replaying is set when rapid's own flags choose the cases, which may then cover little.
	replaying bool
)

func TestMain(m *testing.M) {
	flag.Parse()
	flag.Visit(func(f *flag.Flag) { replaying = replaying || f.Name == "rapid.checks" || f.Name == "rapid.failfile" })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				fmt.Fprintln(os.Stderr, err)
				os.Exit(2)
			}
		}
	}
	os.Exit(m.Run())
}

// check runs a property so many times, or many more in a soak run.
func check(t *testing.T, quick, long int, property func(*rapid.T)) {
	t.Helper()
	if soak {
		quick = long
	}
	if !replaying {
		if err := flag.Set("rapid.checks", strconv.Itoa(quick)); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}
