package tests

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// In the manual's output, "..." stands for any part of a line.
func TestTheHTTPManualsExamples(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	manual, err := os.ReadFile("../docs/use/http.md")
	harness.Must(t, err)
	var script, want string
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				script += command
			} else {
				want += line
			}
		}
	}
	const address = "127.0.0.1:7101"
	if !strings.Contains(script, address) {
		t.Fatalf("the examples do not use %s:\n%s", address, script)
	}

	c := harness.New(t, harness.Options{})
	shell := exec.CommandContext(c.Context(), "sh", "-ec", strings.ReplaceAll(script, address, c.Others(c.Leader())[0].Listen))
	shell.Dir, shell.WaitDelay = t.TempDir(), harness.Patience
	shell.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + shell.Dir} // no proxy and no .curlrc
	got, err := shell.CombinedOutput()
	if pattern := strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*"); err != nil || !regexp.MustCompile("^"+pattern+"$").Match(got) {
		t.Errorf("the examples printed (%v):\n%s\nThe manual has:\n%s", err, got, want)
	}
}
