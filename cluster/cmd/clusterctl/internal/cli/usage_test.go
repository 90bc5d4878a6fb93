package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestMistakesExitTwoWithOneLine(t *testing.T) {
	c := ctl{t, freeAddresses(t, 1)[0]}
	for line, words := range map[string]string{
		"recordd":                         "record",
		"record":                          "CHANNEL [FILE]",
		"record a b c":                    "3 arguments",
		"record a --sync 3":               "2 (fsync)",
		"record a --resume":               "--producer",
		"record a --format csv":           "ndjson",
		"record a --segment-size 1KiB":    "at least 64KiB",
		"replay a --from -1":              "whole number",
		"replay a --through-stops":        "--follow",
		"truncate a ten":                  "POS",
		"segments":                        "detach",
		"segments lsit":                   "lsit",
		"list --cluster nowhere":          "HOST:PORT",
		"list --timeout 0s":               "--timeout",
		"bench record --size 0":           "--size",
		"serve --on-possible-loss ignore": "block, continue",
	} {
		j := c.run(strings.Fields(line)...)
		if out := j.expect(2, words); out != "" || strings.Count(j.stderr.String(), "\n") != 1 {
			t.Errorf("%s printed %q and %q", line, out, &j.stderr)
		}
	}
	c.run("purge", "", "--yes").expect(2, "REC: the name is empty")
}

func TestStatusIsUnknownWithBadFlagsOrNoAnswer(t *testing.T) {
	c := ctl{t, freeAddresses(t, 1)[0]}
	for _, line := range []string{"status --bogus", "--timeout soon status", "status extra", "status --cluster nowhere", "status --json", "status --wait 100ms"} {
		if out := c.run(strings.Fields(line)...).expect(3, "clusterctl: "); out != "" {
			t.Errorf("%s printed %q", line, out)
		}
	}
	c.run("list", "--timeout", "100ms").expect(1, "no member answers at "+c.cluster)
}

func TestCompletion(t *testing.T) {
	if script := (ctl{T: t}).ok("completion", "bash"); !strings.Contains(script, "__start_clusterctl") {
		t.Fatalf("got %.100q", script)
	}
}

func TestDocsNameEveryCommand(t *testing.T) {
	docs, err := os.ReadFile("../../../../../docs/use/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		name := strings.TrimPrefix(cmd.CommandPath(), "clusterctl ")
		if cmd.HasParent() && !strings.Contains(string(docs), "`"+name) {
			t.Errorf("docs/use/cli.md does not name %q", name)
		}
		if name != "completion" {
			for _, child := range cmd.Commands() {
				visit(child)
			}
		}
	}
	visit((&app{}).root())
}
