package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func init() {
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(idleLeader), released: true,
		rows: []row{
			{
				ID: "idle", Title: "Idle leader", Unit: "% of a core",
				Targets: []target{{lastRelease, atMost, 0.5}, {Goal: atMost, Bound: 2}},
			},
			{ID: "idle-wake-ups", Title: "Idle leader, wake-ups", Unit: "per second"},
		},
	})
}

// idleLeader measures a leader that holds an active recording, with a producer that has fallen silent.
func idleLeader(ctx context.Context, s *sample, t *tapedeck) error {
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	leader, err := t.leader(ctx)
	if err != nil {
		return err
	}
	call, err := t.caller(ctx)
	if err != nil {
		return err
	}
	// A call's time limits run out within a second, and would count as wake-ups.
	if err := errors.Join(call(), sleep(ctx, s.scaled(time.Second))); err != nil {
		return err
	}

	began, cpuBefore, wakeUpsBefore := time.Now(), leader.cpu(), leader.wakeUps()
	if err := sleep(ctx, s.scaled(2*time.Second)); err != nil {
		return err
	}
	seconds := time.Since(began).Seconds()
	s.put("idle", 100*(leader.cpu()-cpuBefore)/seconds)
	s.put("idle-wake-ups", (leader.wakeUps()-wakeUpsBefore)/seconds)
	return nil
}

// wakeUps is how often the process's threads have gone to sleep, and so had to be woken. Like cpu, it is zero once
// the process is gone.
func (p *member) wakeUps() (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.run.Pid()))
	for _, path := range threads {
		status, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
		var switches float64
		_, _ = fmt.Sscan(rest, &switches)
		total += switches
	}
	return total
}
