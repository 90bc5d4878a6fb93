// Package drill takes the leader away from a cluster, or the primary from a pair of sites, round after round, under
// a probe stream. Then it checks every member's files against what the probe had acknowledged.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill/probe"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/throwaway"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	burst   = 2   // probe messages a millisecond: light enough for a cluster in service
	stretch = 200 // probe messages before, during and after each fault
	// segmentSize is small so that a longer drill has sealed segments to sync and replay.
	segmentSize = 256 << 10
)

// Options describes a drill.
type Options struct {
	Rounds int
	// MaxPause fails a drill whose producer waits longer. Zero is no limit.
	MaxPause time.Duration
	// Timeout bounds each step.
	Timeout time.Duration
	// Progress is told of each round as it ends. They count from 1.
	Progress func(number int, round Round)
}

type drill struct {
	Options
	fault  Fault
	client *client.Client
	local  *scratch.Cluster // nil on a running cluster

	recording client.RecordingID
	probe     *probe.Probe
	status    client.Status // the latest that any member gave
}

// Run drills planned handovers on a running cluster, and removes its recording however it ends.
// What goes wrong once the probe runs is in the report, and is no error.
func Run(ctx context.Context, c *client.Client, options Options) (Report, error) {
	status, err := c.Status(ctx)
	switch {
	case err != nil:
		return Report{}, err
	case status.Health != client.Healthy:
		return Report{}, fmt.Errorf("a drill needs a healthy cluster, but %w; see \"clusterctl status\"",
			describe(status))
	case len(voters(status)) < 2:
		return Report{}, fmt.Errorf("%s is the only voter, so there is nobody to hand over to; "+
			"join more members, or drill a scratch cluster with --local", status.Leader)
	}
	d := &drill{Options: options, fault: Handover, client: c, status: status}
	channel := throwaway.Channel("drill")
	report, err := d.run(ctx, channel)
	if err != nil {
		return report, throwaway.Remove(ctx, c, channel, err)
	}
	report.Preferred = d.status.PreferredLeader
	report.problem(throwaway.Remove(ctx, c, channel, nil))
	report.judge(d.MaxPause)
	return report, nil
}

// RunLocal drills any fault on a scratch cluster of clusterctl processes. It leaves nothing behind
// but the Evidence of a round or a check that failed.
func RunLocal(ctx context.Context, executable string, fault Fault, options Options) (report Report, err error) {
	if fault == SiteLoss {
		return runSiteLoss(ctx, executable, options)
	}
	d := &drill{Options: options, fault: fault}
	d.local, err = scratch.Start(scratch.Config{
		Executable:    executable,
		Proxied:       fault == Partition || fault == DeafPort || fault == PowerLoss,
		StallingDisks: fault == SlowDisk,
	})
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, d.local.Close()) }()
	d.status, err = d.local.Await(ctx, d.Timeout, scratch.Healthy)
	if err != nil {
		return report, err
	}
	d.client, err = client.New(d.local.Addresses(), client.Options{Timeout: d.Timeout})
	if err != nil {
		return report, err
	}
	defer d.client.Close()
	report, err = d.run(ctx, "drill")
	if err == nil && len(report.Problems) > 0 {
		d.local.KeepEvidence()
		report.Evidence = d.local.Dir()
	}
	report.judge(d.MaxPause)
	return report, err
}

func (d *drill) run(ctx context.Context, channel string) (Report, error) {
	report := newReport(d.fault)
	// If this were interrupted, the recording could appear after the clean-up had looked for it.
	recording, err := d.client.Start(context.WithoutCancel(ctx), channel, 1, client.StartOptions{
		SegmentSize: segmentSize,
		Exclusive:   true,
	})
	if err != nil {
		return report, err
	}
	d.recording = recording.ID
	d.probe, err = probe.Start(ctx, d.client, d.recording, burst)
	if err != nil {
		return report, err
	}
	failure := d.playRounds(ctx, &report)
	report.problem(failure)
	history, err := d.probe.Finish()
	if !errors.Is(failure, err) {
		report.problem(err)
	}
	d.readBack(ctx, history, &report)
	return report, context.Cause(ctx)
}

func (d *drill) readBack(ctx context.Context, history probe.History, report *Report) {
	if status, err := d.client.Status(ctx); err == nil && len(report.Problems) > 0 {
		// With an older status, the check would wait out the timeout for each member that has died since.
		d.status = status
	}
	checker := probe.NewChecker(history)
	for _, member := range d.status.Members {
		if member.State == client.MemberDown {
			report.problem(fmt.Errorf("%s is down, so its files were not read back", member.Name))
			continue
		}
		found, err := checker.ReadBack(ctx, d.client, d.recording, member.Name)
		report.Members = append(report.Members, found)
		report.problem(err)
	}
	report.Acknowledged, report.Defects = len(history.Acknowledged), checker.Total()
}

// playRounds stops at the first round that fails.
func (d *drill) playRounds(ctx context.Context, report *Report) error {
	const maxMisses = 3
	for number, misses := 1, 0; number <= d.Rounds; {
		var round Round
		err := d.play(ctx, number, &round)
		if err == nil && round.Dropped != nil && round.Dropped.AcknowledgedBytes == 0 {
			// The member had just synced, so the round proved nothing. Its pause counts towards the next try.
			misses++
			if misses < maxMisses {
				continue
			}
			err = fmt.Errorf("%d power losses in a row dropped nothing that was acknowledged", misses)
		}
		round.Pause = millis(d.probe.TakePause())
		if len(round.Timeline) > 0 {
			report.Rounds = append(report.Rounds, round)
		}
		if err != nil {
			return fmt.Errorf("round %d: %w", number, err)
		}
		d.Progress(number, round)
		number, misses = number+1, 0
	}
	return nil
}

func (d *drill) play(ctx context.Context, number int, round *Round) error {
	if err := d.probe.Advance(ctx, stretch); err != nil {
		return err
	}
	var err error
	if d.fault == Handover {
		err = d.handOver(ctx, round)
	} else {
		err = d.depose(ctx, number, round)
	}
	if err == nil {
		err = d.awaitHealth(ctx)
	}
	if err != nil {
		return err
	}
	round.note(stepHealthy, "%s are live and trusted", strings.Join(voters(d.status), ", "))
	return d.probe.Advance(ctx, stretch)
}

// handOver goes round the voters by name, so that each has its turn.
func (d *drill) handOver(ctx context.Context, round *Round) (err error) {
	if err := d.awaitHealth(ctx); err != nil {
		return err
	}
	before, names := d.status, voters(d.status)
	heir := names[(slices.Index(names, before.Leader)+1)%len(names)]
	round.OldLeader = before.Leader
	round.begin("asked %s to hand over to %s", before.Leader, heir)
	round.NewLeader, err = d.client.TransferLeader(ctx, heir)
	if err != nil {
		return err
	}
	if round.NewLeader == before.Leader {
		return fmt.Errorf("%s is still the leader", before.Leader)
	}
	if err := d.awaitService(ctx, round); err != nil {
		return err
	}
	return d.awaitStatus(ctx, "a new epoch", func(status client.Status) bool { return status.Epoch > before.Epoch })
}

// awaitService follows the news of a new leader up to its first acknowledgement.
func (d *drill) awaitService(ctx context.Context, round *Round) error {
	round.note(stepNewLeader, "%s leads", round.NewLeader)
	if err := d.probe.AwaitAck(ctx); err != nil {
		return err
	}
	round.note(stepFirstAck, "the producer is served again")
	return nil
}

func (d *drill) awaitHealth(ctx context.Context) error {
	return d.awaitStatus(ctx, "a healthy cluster", scratch.Healthy)
}

func (d *drill) awaitStatus(ctx context.Context, what string, condition func(client.Status) bool) error {
	return d.await(ctx, what, statusCheck(d.client, &d.status, condition))
}

// statusCheck returns a check for poll, which keeps each status that it gets in latest.
func statusCheck(
	c *client.Client, latest *client.Status, condition func(client.Status) bool,
) func(context.Context) error {
	return func(ctx context.Context) error {
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		*latest = status
		if !condition(status) {
			return describe(status)
		}
		return nil
	}
}

func (d *drill) await(ctx context.Context, what string, check func(context.Context) error) error {
	crashed := func() error { return nil }
	if d.local != nil {
		crashed = d.local.Crashed
	}
	return d.poll(ctx, what, crashed, check)
}

// poll repeats check until it returns nil. It gives up at once if a scratch member has crashed.
func (o Options) poll(ctx context.Context, what string, crashed func() error, check func(context.Context) error) error {
	for deadline := time.Now().Add(o.Timeout); ; {
		err := check(ctx)
		if crash := crashed(); crash != nil {
			return crash
		}
		switch {
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("waited %v for %s: %w", o.Timeout, what, err)
		case !wait.Sleep(ctx, 10*time.Millisecond):
			return context.Cause(ctx)
		}
	}
}

func describe(status client.Status) error {
	return fmt.Errorf("it is %s: %s",
		status.Health, cmp.Or(strings.Join(status.Problems, "; "), status.Leader+" leads"))
}

func voters(status client.Status) (names []string) {
	for _, member := range status.Members {
		if member.Role != client.RoleLearner {
			names = append(names, member.Name)
		}
	}
	return names
}
