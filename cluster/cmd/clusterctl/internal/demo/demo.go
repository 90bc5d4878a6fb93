// Package demo puts a scratch cluster through a failover and a replacement under load, and checks
// that nothing was lost.
package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill/probe"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
)

const (
	burst   = 40     // orders a millisecond
	stretch = 20_000 // orders between two events
)

// Config says what to run, and who is watching.
type Config struct {
	Executable string
	// Timeout bounds each step.
	Timeout time.Duration
	Say     func(line string)
	Show    func(client.Status)
}

// Result is what a demo that passed its check has seen.
type Result struct {
	Orders uint64 `json:"orders"`
	// Verified names the members whose own files hold exactly the orders sent.
	Verified []string `json:"verified"`
	// LongestPauseMillis is the longest time between two acknowledgements.
	LongestPauseMillis int64 `json:"longest_pause_ms"`
}

type story struct {
	Config
	cluster *scratch.Cluster
	client  *client.Client
	flow    *probe.Probe
	status  client.Status // the latest that was awaited
}

// Run tells the story. However it ends, it leaves no process or file behind.
func Run(ctx context.Context, config Config) (result Result, err error) {
	s := &story{Config: config}
	s.cluster, err = scratch.Start(scratch.Config{Executable: config.Executable})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, s.cluster.Close()) }()
	s.sayf("Starting three members at %s", strings.Join(s.cluster.Addresses(), ", "))
	if err := s.await(ctx, scratch.Healthy); err != nil {
		return result, err
	}
	s.client, err = client.New(s.cluster.Addresses(), client.Options{Timeout: config.Timeout})
	if err != nil {
		return result, err
	}
	defer s.client.Close()
	recording, err := s.client.Start(ctx, "orders", 1, client.StartOptions{SegmentSize: 1 << 20})
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.sayf("Recording a generated order flow, which keeps running through all that follows")
	s.flow, err = probe.Start(ctx, s.client, recording.ID, burst)
	if err != nil {
		return result, err
	}
	for _, step := range []func(context.Context) error{s.advance, s.failOver, s.advance, s.replace, s.advance} {
		if err := step(ctx); err != nil {
			cancel()
			_, _ = s.flow.Finish()
			return result, err
		}
	}
	return s.check(ctx, recording.ID)
}

func (s *story) sayf(format string, args ...any) { s.Say(fmt.Sprintf(format, args...)) }

func (s *story) await(ctx context.Context, condition func(client.Status) bool) (err error) {
	s.status, err = s.cluster.Await(ctx, s.Timeout, condition)
	return err
}

func (s *story) advance(ctx context.Context) error {
	err := s.flow.Advance(ctx, stretch)
	if total, _ := s.flow.Acknowledged(); err == nil {
		s.sayf("  %s orders acknowledged", humanize.Comma(int64(total)))
	}
	return err
}

func (s *story) failOver(ctx context.Context) error {
	if err := s.await(ctx, scratch.Healthy); err != nil {
		return err
	}
	victim := s.cluster.Member(s.status.Leader)
	s.sayf("Killing the leader, %s (pid %d), with SIGKILL", victim.Name, victim.PID())
	victim.Kill()
	if err := s.advance(ctx); err != nil {
		return err
	}
	if err := s.await(ctx, func(status client.Status) bool { return status.Health == client.Degraded }); err != nil {
		return err
	}
	s.Show(s.status)
	s.sayf("Restarting %s with the same command line", victim.Name)
	if err := victim.Start(); err != nil {
		return err
	}
	if err := s.await(ctx, scratch.Healthy); err != nil {
		return err
	}
	s.sayf("  %s has caught up, and the cluster is healthy", victim.Name)
	return nil
}

// replace loses the member that took over, so that the cluster has to rely on the one that was restarted.
func (s *story) replace(ctx context.Context) error {
	victim := s.cluster.Member(s.status.Leader)
	s.sayf("Killing %s (pid %d) for good", victim.Name, victim.PID())
	victim.Kill()
	if err := s.advance(ctx); err != nil {
		return err
	}
	newcomer, err := s.cluster.Join(victim.Name)
	if err != nil {
		return err
	}
	s.sayf("Replacing it: clusterctl serve --name %s --listen %s --join ... --replace %s",
		newcomer.Name, newcomer.Address, victim.Name)
	err = s.await(ctx, func(status client.Status) bool {
		return scratch.Healthy(status) && !slices.ContainsFunc(status.Members, func(m client.Member) bool {
			return m.Name == victim.Name
		})
	})
	if err != nil {
		return err
	}
	s.sayf("  %s has replayed the history, merged into the live stream and taken the seat", newcomer.Name)
	s.Show(s.status)
	return nil
}

func (s *story) check(ctx context.Context, id client.RecordingID) (result Result, err error) {
	history, err := s.flow.Finish()
	if err != nil {
		return result, err
	}
	result.Orders, result.LongestPauseMillis = uint64(history.Sent), s.flow.TakePause().Milliseconds()
	checker := probe.NewChecker(history)
	s.sayf("Replaying from each member's own files")
	for _, member := range s.status.Members {
		if _, err := checker.ReadBack(ctx, s.client, id, member.Name); err != nil {
			return result, err
		}
		result.Verified = append(result.Verified, member.Name)
		s.sayf("  %s has all %s orders, in order, byte for byte", member.Name, humanize.Comma(int64(result.Orders)))
	}
	return result, nil
}
