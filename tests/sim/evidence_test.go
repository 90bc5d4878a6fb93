package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

func rerun(seed uint64) string {
	command := fmt.Sprintf("-seed %d -repeat -faults 5000 -debug", seed)
	if *kindsFlag != "" {
		command += fmt.Sprintf(" -kinds '%s'", *kindsFlag)
	}
	return fmt.Sprintf("repeat the round with: make simulate SIMULATE=%q", command)
}

// keepEvidence writes the round's files, and returns what its reader needs first.
func (r *round) keepEvidence() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d, %d members; the faults, from and until in simulated seconds:\n", r.seed, r.founders)
	for _, f := range r.History().Faults {
		until := "  the end"
		if f.Return != check.Never {
			until = fmt.Sprintf("%9.4f", f.Return.Seconds())
		}
		fmt.Fprintf(&text, "%9.4f %s  %s %v\n", f.Call.Seconds(), until, f.Kind, f.Members)
	}

	statuses := map[string]client.Status{}
	for _, s := range r.sites() {
		statuses[s.name] = s.status
	}
	history, _ := json.Marshal(r.History())             // plain fields
	status, _ := json.MarshalIndent(statuses, "", "  ") // likewise
	dir, err := os.MkdirTemp("", fmt.Sprintf("tapedeck-sim-seed-%d-", r.seed))
	if err == nil {
		keep := func(name string, data []byte) error { return os.WriteFile(filepath.Join(dir, name), data, 0o600) }
		err = errors.Join(keep("log.txt", r.world.log.bytes()), keep("history.json", history),
			keep("status.json", status), keep("stacks.txt", r.stacks))
	}
	if err != nil {
		fmt.Fprintf(&text, "could not keep the evidence: %v\n", err)
	} else {
		fmt.Fprintf(&text, "the members' log, the history and the last status are in %s\n", dir)
	}
	return text.String() + rerun(r.seed)
}

func allStacks() []byte {
	stacks := make([]byte, 8<<20)
	return stacks[:runtime.Stack(stacks, true)]
}

// watchForStandstill ends the process if a round takes far too long in real time. Simulated time
// stops for good when a goroutine spins, or waits for a mutex whose holder waits for time to pass.
func (r *round) watchForStandstill() (stop func() bool) {
	return time.AfterFunc(*standstillFlag, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("the round has run for %v of real time; %s", *standstillFlag, rerun(r.seed)))
	}).Stop
}
