package cli

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill"
)

// expectPassed checks a JSON report whose rounds should each have the given steps.
func expectPassed(t *testing.T, out string, rounds int, steps string) drill.Report {
	t.Helper()
	result, fields := decode[drill.Report](t, out), decode[map[string]any](t, out)
	if fields["lost"] != 0.0 || fields["duplicated"] != 0.0 || fields["pause_ms"] != float64(result.Pause) ||
		!result.Passed || result.Acknowledged == 0 || len(result.Rounds) != rounds || len(result.Members) != 3 {
		t.Fatalf("got %s", out)
	}
	for _, m := range result.Members {
		if m.Messages != result.Acknowledged {
			t.Errorf("%s has %d of %d messages", m.Member, m.Messages, result.Acknowledged)
		}
	}
	for _, round := range result.Rounds {
		var got []string
		for _, event := range round.Timeline {
			got = append(got, string(event.Step))
		}
		if strings.Join(got, " ") != steps || round.NewLeader == "" || round.NewLeader == round.OldLeader || round.Pause <= 0 || round.Pause > result.Pause {
			t.Errorf("got %+v", round)
		}
	}
	return result
}

// privateTemp makes scratch clusters go where the end of the test can see that they are gone.
func privateTemp(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
}

func TestLocalDrills(t *testing.T) {
	const steps = "fault new_leader first_ack repair healthy"
	local := func(t *testing.T, args ...string) string {
		privateTemp(t)
		return ctl{t, "not an address"}.ok(append([]string{"drill", "--local", "--json"}, args...)...)
	}
	for _, fault := range []string{"kill", "freeze", "partition", "deaf-port"} {
		t.Run(fault, func(t *testing.T) {
			expectPassed(t, local(t, "failover", "--fault", fault, "--rounds", "2"), 2, steps)
		})
	}
	t.Run("slow-disk", func(t *testing.T) {
		expectPassed(t, local(t, "failover", "--fault", "slow-disk", "--rounds", "1"), 1, steps)
	})
	t.Run("replace", func(t *testing.T) {
		result := expectPassed(t, local(t, "replace", "--rounds", "1"), 1, steps)
		if result.Members[2].Member != "n4" {
			t.Errorf("read back %+v", result.Members)
		}
	})
	t.Run("power-loss", func(t *testing.T) {
		result := expectPassed(t, local(t, "power-loss", "--rounds", "1"), 1,
			"fault new_leader first_ack repair suspect healthy")
		if d := result.Rounds[0].Dropped; d.AcknowledgedMessages == 0 || d.AcknowledgedBytes == 0 || d.Bytes < d.AcknowledgedBytes {
			t.Errorf("dropped %+v", d)
		}
	})
	t.Run("interrupted", func(t *testing.T) {
		privateTemp(t)
		j := ctl{T: t}.run("drill", "failover", "--local", "--fault", "freeze", "--rounds", "1000")
		j.stderr.await(t, "round 1 of")
		j.interrupt().expect(130, "interrupted")
	})
}

func TestSiteLossDrill(t *testing.T) {
	privateTemp(t)
	out := ctl{t, "not an address"}.ok("drill", "site-loss", "--local", "--json")
	result := decode[drill.Report](t, out)
	if !result.Passed || result.Lost != 0 || len(result.Rounds) != 2 || len(result.Members) != 6 {
		t.Fatalf("got %s", out)
	}
	planned, forced := result.Rounds[0].Switch, result.Rounds[1].Switch
	if planned.Forced || planned.Lost != 0 || !forced.Forced || forced.Lost == 0 || forced.SetAside < forced.Lost ||
		result.ReportedLost != forced.Lost || result.Rounds[0].Pause <= 0 {
		t.Errorf("got %s", out)
	}
	for _, m := range result.Members {
		if m.Messages != result.Acknowledged-forced.Lost {
			t.Errorf("%s has %d messages, of %d less %d", m.Member, m.Messages, result.Acknowledged, forced.Lost)
		}
	}
}

// startDrill tries again if a busy machine has deposed the leader just as the drill looked.
func (c ctl) startDrill(flags ...string) (j *job) {
	eventually(c.T, "the drill to begin", func() bool {
		j = c.run(append([]string{"drill", "failover"}, flags...)...)
		eventually(c.T, "a round or a refusal", func() bool { return j.stderr.String() != "" })
		return !strings.Contains(j.stderr.String(), "needs a healthy cluster")
	})
	return j
}

func TestDrillOnRunningCluster(t *testing.T) {
	c, members := three(t)
	c.feed("kept\n", "record", "orders").expect(0, "")
	untouched := func() {
		t.Helper()
		if left := decode[[]client.Recording](t, c.ok("list", "--json")); len(left) != 1 || left[0].State != client.RecordingActive {
			t.Fatalf("the recordings are %+v", left)
		}
		c.prints("kept\n", "replay", "orders")
	}

	out := c.startDrill("--rounds", "2", "--max-pause", "1m", "--json").expect(0, "round 2 of 2")
	expectPassed(t, out, 2, "fault new_leader first_ack healthy")
	untouched()

	out = c.startDrill("--rounds", "1", "--max-pause", "1us").expect(1, "over --max-pause 1µs")
	if !strings.Contains(out, "new leader") || !strings.Contains(out, "FAILED: 1 handover round") || !strings.Contains(out, " 0 lost, 0 duplicated") {
		t.Errorf("printed\n%s", out)
	}
	untouched()

	c.startDrill("--rounds", "1000").interrupt().expect(130, "interrupted")
	untouched()

	// A drill whose producer is stopped under it fails, and still cleans up.
	j := c.startDrill("--rounds", "1000", "--json")
	recordings := decode[[]client.Recording](t, c.ok("list", "--json"))
	c.ok("stop", recordings[slices.IndexFunc(recordings, func(r client.Recording) bool {
		return r.Channel != "orders"
	})].Channel)
	if result := decode[drill.Report](t, j.expect(1, "the producer failed")); result.Passed || result.Lost != 0 || len(result.Members) != 3 {
		t.Errorf("got %+v", result)
	}
	untouched()

	members.Member("n3").Kill()
	if out := c.run("drill", "failover").expect(1, "needs a healthy cluster"); out != "" {
		t.Errorf("printed %q", out)
	}
	untouched()
}

func TestDrillNeedsSomeoneToHandOverTo(t *testing.T) {
	c := single(t)
	c.startDrill().expect(1, "nobody to hand over to")
	c.prints("[]\n", "list", "--json")
}

func TestDrillMistakes(t *testing.T) {
	c := ctl{t, freeAddresses(t, 1)[0]}
	for line, words := range map[string]string{
		"drill":                               "power-loss",
		"drill failover --fault kill":         "add --local",
		"drill site-loss":                     "add --local",
		"drill replace":                       "add --local",
		"drill power-loss":                    "add --local",
		"drill failover --local --fault fire": "freeze, partition",
		"drill failover --rounds 0":           "at least 1",
		"drill failover --max-pause -1s":      "more than zero",
	} {
		c.run(strings.Fields(line)...).expect(2, words)
	}
}
