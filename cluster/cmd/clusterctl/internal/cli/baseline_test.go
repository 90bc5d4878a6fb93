package cli

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var updateBaseline = flag.Bool("update", false, "rewrite the baseline of commands and flags")

// spellings lists a command, its aliases and its own flags, and the same for all below it.
func spellings(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	all := []string{path}
	for _, alias := range cmd.Aliases {
		all = append(all, cmd.Parent().CommandPath()+" "+alias)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		value := ""
		if f.NoOptDefVal == "" {
			value = " VALUE"
		}
		if !f.Hidden {
			all = append(all, path+" --"+f.Name+value)
		}
		if f.Shorthand != "" {
			all = append(all, path+" -"+f.Shorthand+value)
		}
	})
	for _, child := range cmd.Commands() {
		all = append(all, spellings(child)...)
	}
	return all
}

func TestBaselineOfTheCommandLine(t *testing.T) {
	const baseline = "../../../../../tests/testdata/command-line.txt"
	root := (&app{}).root()
	root.InitDefaultVersionFlag()
	present := spellings(root)
	if slices.Sort(present); *updateBaseline {
		if err := os.WriteFile(baseline, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	promises, err := os.ReadFile(baseline)
	if err != nil {
		t.Fatal(err)
	}
	for promised := range strings.Lines(string(promises)) {
		if promised = strings.TrimSpace(promised); !slices.Contains(present, promised) {
			t.Errorf("removed or changed: %s", promised)
		}
	}
}
