package drill

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill/probe"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
)

// site is a scratch cluster, with a client that lists no other.
type site struct {
	name    string
	cluster *scratch.Cluster
	client  *client.Client
	status  client.Status // the latest that any member gave
}

// siteDrill switches between two sites, under a probe that lists both.
type siteDrill struct {
	Options
	primary, standby *site // as they are now
	both             *client.Client

	recording client.RecordingID
	probe     *probe.Probe
}

// runSiteLoss drills a planned switch in each odd round, and the loss of the primary in each even one.
func runSiteLoss(ctx context.Context, executable string, options Options) (report Report, err error) {
	sites := []*site{{name: "east"}, {name: "west"}}
	var route scratch.Bypass
	for _, s := range sites {
		s.cluster, err = scratch.Start(scratch.Config{Executable: executable, Proxied: true})
		if err != nil {
			return report, err
		}
		defer func() { err = errors.Join(err, s.cluster.Close()) }()
		route = append(route, s.cluster.Members()...)
	}
	// The drill's clients pass the proxies by, so that cutting those parts only the sites from each other.
	direct := client.Options{Timeout: options.Timeout, Dialer: route}
	oneSite := direct
	oneSite.OneSite = true
	for _, s := range sites {
		if s.client, err = client.New(s.cluster.Addresses(), oneSite); err != nil {
			return report, err
		}
		defer s.client.Close()
	}
	d := &siteDrill{Options: options, primary: sites[0], standby: sites[1]}
	d.both, err = client.New(slices.Concat(d.primary.cluster.Addresses(), d.standby.cluster.Addresses()), direct)
	if err != nil {
		return report, err
	}
	defer d.both.Close()

	report, err = d.run(ctx)
	if err == nil && len(report.Problems) > 0 {
		var folders []string
		for _, s := range sites {
			s.cluster.KeepEvidence()
			folders = append(folders, s.cluster.Dir())
		}
		report.Evidence = strings.Join(folders, " and ")
	}
	report.judge(d.MaxPause)
	return report, err
}

func (d *siteDrill) run(ctx context.Context) (Report, error) {
	report := newReport(SiteLoss)
	if err := d.setUp(ctx); err != nil {
		return report, err
	}
	failure := d.playRounds(ctx, &report)
	report.problem(failure)
	history, err := d.probe.Finish()
	if !errors.Is(failure, err) {
		report.problem(err)
	}
	report.Acknowledged = history.CountAcknowledged()
	// After a round that failed, there is no telling which site should have what.
	if len(report.Problems) == 0 {
		d.readBack(ctx, history, &report)
	}
	return report, context.Cause(ctx)
}

func (d *siteDrill) setUp(ctx context.Context) error {
	for _, s := range []*site{d.primary, d.standby} {
		err := d.awaitStatus(ctx, s, "a healthy cluster", func(status client.Status) bool {
			return scratch.Healthy(status) && status.Format > 1
		})
		if err != nil {
			return err
		}
	}
	if err := d.follow(ctx); err != nil {
		return err
	}
	if err := d.awaitPair(ctx); err != nil {
		return err
	}
	recording, err := d.both.Start(ctx, "drill", 1, client.StartOptions{SegmentSize: segmentSize})
	if err != nil {
		return err
	}
	d.recording = recording.ID
	d.probe, err = probe.Start(ctx, d.both, d.recording, burst)
	return err
}

func (d *siteDrill) follow(ctx context.Context) error {
	_, err := d.standby.client.StartStandby(ctx, client.StandbyOptions{Source: d.primary.cluster.Addresses()})
	return err
}

// playRounds stops at the first round that fails.
func (d *siteDrill) playRounds(ctx context.Context, report *Report) error {
	for number := 1; number <= d.Rounds; number++ {
		round := Round{
			OldLeader: d.primary.name, NewLeader: d.standby.name, Switch: &Switch{Forced: number%2 == 0},
		}
		err := d.play(ctx, &round)
		round.Pause = millis(d.probe.TakePause())
		if len(round.Timeline) > 0 {
			report.Rounds = append(report.Rounds, round)
			report.ReportedLost += round.Switch.Lost
		}
		if err != nil {
			return fmt.Errorf("round %d: %w", number, err)
		}
		d.Progress(number, round)
	}
	return nil
}

func (d *siteDrill) play(ctx context.Context, round *Round) error {
	if err := d.probe.Advance(ctx, stretch); err != nil {
		return err
	}
	if err := d.awaitCopy(ctx); err != nil {
		return err
	}
	switchOver := d.switchAsPlanned
	if round.Switch.Forced {
		switchOver = d.losePrimary
	}
	if err := switchOver(ctx, round); err != nil {
		return err
	}
	round.note(stepHealthy, "%s is a live standby of %s", d.standby.name, d.primary.name)
	return d.probe.Advance(ctx, stretch)
}

func (d *siteDrill) switchAsPlanned(ctx context.Context, round *Round) error {
	round.begin("asked %s to take over from %s", d.standby.name, d.primary.name)
	promotion, err := d.standby.client.Promote(ctx)
	if err != nil {
		return err
	}
	if _, err := d.notePromotion(round, promotion); err != nil {
		return err
	}
	if err := d.awaitService(ctx, round); err != nil {
		return err
	}
	return d.awaitPair(ctx)
}

// losePrimary lets the link fail a moment before the site does. On one machine the standby would otherwise have
// nearly everything, and the round would prove nothing about a loss.
func (d *siteDrill) losePrimary(ctx context.Context, round *Round) error {
	doomed := d.primary
	doomed.cluster.Cut(scratch.Partition{FromOutside: true})
	if err := d.probe.Advance(ctx, stretch); err != nil {
		return err
	}
	round.begin("killed all of %s, whose link to %s had failed %d messages earlier",
		doomed.name, d.standby.name, stretch)
	for _, member := range doomed.cluster.Members() {
		member.Kill()
	}
	promotion, err := d.standby.client.ForcePromote(ctx)
	if err != nil {
		return err
	}
	end, err := d.notePromotion(round, promotion)
	if err != nil {
		return err
	}
	_, acknowledgedEnd := d.probe.Acknowledged()
	round.Switch.Lost, err = d.probe.GoOnAfterLoss(ctx, end)
	if err != nil {
		return err
	}
	round.note(stepLoss, "the producer is told that its messages from there on are lost, of which %s were acknowledged",
		humanize.Comma(int64(round.Switch.Lost)))
	if err := d.awaitService(ctx, round); err != nil {
		return err
	}
	if err := d.bringBack(ctx, round); err != nil {
		return err
	}
	return d.checkSetAside(round, end, acknowledgedEnd)
}

// notePromotion swaps the roles, and returns where the new primary says that the recording ended.
func (d *siteDrill) notePromotion(round *Round, promotion client.Promotion) (client.Position, error) {
	d.primary, d.standby = d.standby, d.primary
	at := slices.IndexFunc(promotion.Ends, func(e client.RecordingEnd) bool { return e.Recording == d.recording })
	if at < 0 {
		return 0, fmt.Errorf("the promotion does not say where recording %d ends", d.recording)
	}
	round.Switch.End = promotion.Ends[at].End
	round.note(stepPromoted, "%s is the primary, and goes on from position %s",
		d.primary.name, humanize.Comma(int64(round.Switch.End)))
	return round.Switch.End, nil
}

func (d *siteDrill) awaitService(ctx context.Context, round *Round) error {
	if err := d.probe.AwaitAck(ctx); err != nil {
		return err
	}
	round.note(stepFirstAck, "the producer is served again")
	return nil
}

// bringBack restarts the lost site while the producer runs, and makes it a standby as an operator would.
func (d *siteDrill) bringBack(ctx context.Context, round *Round) error {
	old := d.standby
	old.cluster.Heal()
	round.note(stepRepair, "restarted %s", old.name)
	for _, member := range old.cluster.Members() {
		if err := member.Start(); err != nil {
			return err
		}
	}
	err := d.awaitStatus(ctx, old, "the news of the promotion", func(status client.Status) bool {
		return status.Site != nil && status.Site.Role == client.SiteFenced
	})
	if err != nil {
		return err
	}
	round.note(stepFenced, "%s has heard of it, and takes no writes; made it a standby", old.name)
	if err := d.follow(ctx); err != nil {
		return err
	}
	return d.awaitPair(ctx)
}

// checkSetAside requires the old site to have kept every acknowledged message that the new one lacks.
func (d *siteDrill) checkSetAside(round *Round, end, acknowledgedEnd client.Position) error {
	asides := d.standby.status.Site.SetAside
	at := slices.IndexFunc(asides, func(a client.SetAside) bool { return a.Recording == d.recording && a.First == end })
	if at < 0 || asides[at].End < acknowledgedEnd {
		return fmt.Errorf("%s should have set aside positions %d..%d, and reports %+v",
			d.standby.name, end, acknowledgedEnd, asides)
	}
	leader := d.standby.cluster.Member(d.standby.status.Leader) // a follower may have been behind
	if err := d.probe.CheckKept(filepath.Join(leader.DataDir, asides[at].Folder)); err != nil {
		return fmt.Errorf("in %s, %w", d.standby.name, err)
	}
	round.Switch.SetAside = int(asides[at].End - end)
	round.note(stepSetAside, "%s has set aside the %s messages that only it had",
		d.standby.name, humanize.Comma(int64(round.Switch.SetAside)))
	return nil
}

func (d *siteDrill) awaitPair(ctx context.Context) error {
	err := d.awaitStatus(ctx, d.standby, "a live standby", func(status client.Status) bool {
		return scratch.Healthy(status) && status.Site != nil && status.Site.State == client.StandbyLive
	})
	if err != nil {
		return err
	}
	return d.awaitStatus(ctx, d.primary, "a healthy primary", scratch.Healthy)
}

// awaitCopy waits until the standby has all that is acknowledged now.
func (d *siteDrill) awaitCopy(ctx context.Context) error {
	_, end := d.probe.Acknowledged()
	return d.awaitStatus(ctx, d.standby, "the copy to catch up", func(status client.Status) bool {
		return slices.ContainsFunc(status.Recordings, func(r client.Recording) bool {
			return r.ID == d.recording && r.End >= end
		})
	})
}

func (d *siteDrill) readBack(ctx context.Context, history probe.History, report *Report) {
	report.problem(d.awaitCopy(ctx))
	checker := probe.NewChecker(history)
	for _, s := range []*site{d.primary, d.standby} {
		for _, member := range s.cluster.Members() {
			found, err := checker.ReadBack(ctx, s.client, d.recording, member.Name)
			found.Member = s.name + "/" + member.Name
			report.Members = append(report.Members, found)
			if err != nil {
				report.problem(fmt.Errorf("in %s, %w", s.name, err))
			}
		}
	}
	report.Defects = checker.Total()
}

func (d *siteDrill) awaitStatus(ctx context.Context, s *site, what string, condition func(client.Status) bool) error {
	crashed := func() error { return errors.Join(d.primary.cluster.Crashed(), d.standby.cluster.Crashed()) }
	return d.poll(ctx, what+" in "+s.name, crashed, statusCheck(s.client, &s.status, condition))
}
