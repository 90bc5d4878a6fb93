package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// SiteLoss is the last act of a round. The primary is lost under load while its standby lags, the standby is promoted
// by force, and the old site returns as its standby. Nobody purges or truncates meanwhile, so that every difference
// between the sites is the promotion's doing.
type SiteLoss struct {
	*Journal
	Checks
	Random *rand.Rand
	// Gap and Calls are as in a Lane.
	Gap   time.Duration
	Calls context.Context
	// Old and New each list one site, and Both lists the two. All may do anything.
	Old, New, Both *client.Client
	NewAddresses   []string

	// CutPath parts the sites, and LoseSite takes the old one away with its disks unharmed.
	CutPath, LoseSite func() (undo func())
	// Heal injects some faults that harm no data, and returns once the sites are a healthy pair.
	Heal func()
	// Await bounds a wait.
	Await func(what string, wait func())
}

// Run returns the lanes that it has used, once their load has ended but for the following readers.
func (s SiteLoss) Run(followers *sync.WaitGroup) (lanes []*Lane) {
	var workers sync.WaitGroup
	load, quit := context.WithCancel(s.Calls)
	defer quit()
	for level := range client.SyncLevel(2) {
		lanes = append(lanes, s.startLane(load, level, &workers, followers))
	}
	s.demandProgress("before the loss of the site", lanes)
	s.Eventually("the standby to have the channels", func() error {
		_, err := s.New.Describe(s.Calls, lanes[len(lanes)-1].Recording())
		return err
	})
	Pause(load, s.Random, time.Second)

	mendPath := s.CutPath()
	unheard := s.recordUnheard()
	Pause(load, s.Random, Pick(s.Random, []time.Duration{10 * time.Millisecond, 2 * time.Second}))
	bringBack := s.LoseSite()
	s.promote(unheard)
	for _, l := range lanes {
		_, err := l.List(s.Both) // the current day may be one that was lost
		s.Must(err)
	}
	s.demandProgress("after the forced promotion", lanes)

	// Until it hears of the promotion the old site says that it is the primary, and the clients must not believe it.
	bringBack()
	Pause(load, s.Random, 2*time.Second)
	mendPath()
	s.rejoin(unheard)
	s.demandProgress("after the old site's return", lanes)
	quit()
	s.Await("the clients' calls to end", workers.Wait)
	return lanes
}

func (s SiteLoss) startLane(load context.Context, level client.SyncLevel, workers, followers *sync.WaitGroup) *Lane {
	channel := Channel(fmt.Sprint("site", int(level)))
	l := &Lane{Journal: s.Journal, Channel: channel, Level: level, Gap: s.Gap, Calls: s.Calls}
	s.Must(l.Open(s.Both))
	spawn := func(group *sync.WaitGroup, work func(*rand.Rand)) {
		random := rand.New(rand.NewPCG(s.Random.Uint64(), 0))
		group.Go(func() { work(random) })
	}
	spawn(workers, func(random *rand.Rand) { l.Produce(load, random, s.Both, "") })
	spawn(workers, func(random *rand.Rand) { l.Produce(load, random, s.Both, Gateway) })
	spawn(workers, func(random *rand.Rand) { l.Consume(load, random, s.Both) })
	spawn(workers, func(random *rand.Rand) { l.Replay(load, random, s.Both, false) })
	spawn(followers, func(random *rand.Rand) { l.Replay(load, random, s.Both, true) })
	if level == 1 {
		spawn(workers, func(random *rand.Rand) { l.Roll(load, random, s.Both, 2*time.Second) })
	}
	return l
}

func (s SiteLoss) demandProgress(when string, lanes []*Lane) {
	since := s.Now()
	s.Eventually("progress "+when, func() error { return AllTookSince(lanes, since) })
}

// recordUnheard makes a recording of one message that the standby never hears of.
func (s SiteLoss) recordUnheard() client.RecordingID {
	recording, err := s.Old.Start(s.Calls, Channel("unheard"), 1, client.StartOptions{})
	s.Must(err)
	s.Must(s.Old.AppendAt(s.Calls, recording.ID, 0, []byte("only the old site has this")))
	return recording.ID
}

// promote enters the fork. Every end that it reports must be noted as a possible loss.
func (s SiteLoss) promote(unheard client.RecordingID) {
	const furtherRolls = 1000 // far more than can follow the unheard recording
	fork := &check.Fork{Newest: check.Recording(unheard + furtherRolls), Ends: map[check.Recording]check.Position{}}
	fork.Call = s.Now()
	promotion, err := s.New.ForcePromote(s.Calls)
	fork.Return = s.Now()
	s.Must(err)
	kept, err := s.New.List(s.Calls, client.Filter{})
	s.Must(err)
	for _, r := range kept {
		fork.Kept = append(fork.Kept, check.Recording(r.ID))
		if r.ID == unheard {
			s.Must(fmt.Errorf("the promoted site has a recording %d, on %s, as the old one had", r.ID, r.Channel))
		}
	}
	for _, end := range promotion.Ends {
		fork.Ends[check.Recording(end.Recording)] = check.Position(end.End)
		notesIt := func(r client.Recording) bool {
			isAtEnd := func(loss client.PossibleLoss) bool { return loss.Position == end.End }
			return r.ID == end.Recording && slices.ContainsFunc(r.PossibleLosses, isAtEnd)
		}
		if !slices.ContainsFunc(kept, notesIt) {
			s.Must(fmt.Errorf("recording %d notes no loss at %d, where the promotion has ended it",
				end.Recording, end.End))
		}
	}
	s.With(func(h *check.History) {
		h.Fork = fork
		for _, r := range kept {
			for _, possible := range r.PossibleLosses {
				s.losses[keyOf(r, possible)] = true // the fork stands for these
			}
		}
	})
}

// rejoin makes the old site a standby, once it has given way by itself.
func (s SiteLoss) rejoin(unheard client.RecordingID) {
	s.Eventually("the old site to give way", func() error {
		site, err := s.Old.Site(s.Calls)
		if err == nil && site.Role != client.SiteFenced {
			err = fmt.Errorf("it is %s", asText(site))
		}
		return err
	})
	_, err := s.Old.Start(s.Calls, Channel("too-late"), 1, client.StartOptions{})
	if !errors.Is(err, client.ErrStandby) {
		s.Must(fmt.Errorf("a start on the fenced site gave: %w", err))
	}
	_, err = s.Old.StartStandby(s.Calls, client.StandbyOptions{Source: s.NewAddresses})
	s.Must(err)
	s.Heal()

	site, err := s.Old.Site(s.Calls)
	s.Must(err)
	isUnheard := func(a client.SetAside) bool { return a.Recording == unheard && a.End == 1 }
	if !slices.ContainsFunc(site.SetAside, isUnheard) {
		s.Must(fmt.Errorf("the old site has not set aside recording %d: %s", unheard, asText(site)))
	}
	s.With(func(h *check.History) {
		for _, aside := range site.SetAside {
			h.Fork.SetAside = append(h.Fork.SetAside, check.SetAside{
				Recording: check.Recording(aside.Recording),
				First:     check.Position(aside.First), End: check.Position(aside.End),
			})
		}
	})
}
