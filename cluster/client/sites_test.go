package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// scriptedSite is a cluster of one member, whose standing a test sets. It answers every request with a recording
// whose channel is the cluster's id, except that it refuses changes unless it is the primary.
type scriptedSite struct {
	cluster  catalog.ClusterID
	address  string
	standing atomic.Pointer[catalog.Standing]
	term     atomic.Uint64
	down     atomic.Bool
	slowness atomic.Int64                     // of a hello
	members  atomic.Pointer[raftstate.Server] // whom it names as its only member, if not itself
	onChange atomic.Pointer[func() error]     // what a primary does with a change, if it does not just take it
	greeted  atomic.Int32
	changes  atomic.Int32 // that have reached it
}

// scriptedSource is what a scriptedSite gives as its source's address. Nothing dials it.
const scriptedSource = "source.invalid:7101"

func siteAs(t *testing.T, cluster catalog.ClusterID, role client.SiteRole, generation client.Generation) *scriptedSite {
	s := &scriptedSite{cluster: cluster}
	s.become(role, generation)
	s.term.Store(1)
	guarded := transport.Guard(func() transport.Identity {
		return transport.Identity{Cluster: cluster, Member: s.member().ID}
	}, s)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			panic(http.ErrAbortHandler)
		}
		guarded.ServeHTTP(w, r)
	}))
	s.address = server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return s
}

func (s *scriptedSite) become(role client.SiteRole, generation client.Generation) {
	s.standing.Store(&catalog.Standing{Family: "family", Generation: generation, Role: role})
}

func (s *scriptedSite) member() raftstate.Server {
	return raftstate.Server{ID: catalog.MemberID("n1." + strings.ReplaceAll(s.address, ".", "")), Address: s.address}
}

func (s *scriptedSite) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == api.HelloPath {
		s.greet(w, r)
		return
	}
	if r.URL.Path == api.StandbyPath {
		_ = json.NewEncoder(w).Encode(client.Site{Source: &client.Partner{Addresses: []string{scriptedSource}}})
		return
	}
	if r.URL.Path == api.DeliverPath { // which a site takes in any role
		_ = json.NewEncoder(w).Encode(client.Replay{ID: client.ReplayID(s.cluster)})
		return
	}
	if r.Method == http.MethodPost {
		s.changes.Add(1)
		refusal := (&catalog.Site{Standing: *s.standing.Load()}).CheckTakesWrites()
		if onChange := s.onChange.Load(); refusal == nil && onChange != nil {
			refusal = (*onChange)()
		}
		if refusal != nil {
			transport.WriteError(w, refusal)
			return
		}
	}
	_ = json.NewEncoder(w).Encode(client.Recording{Channel: string(s.cluster)})
}

func (s *scriptedSite) greet(w http.ResponseWriter, r *http.Request) {
	select {
	case <-time.After(time.Duration(s.slowness.Load())):
	case <-r.Context().Done():
		return
	}
	leader := s.member()
	if other := s.members.Load(); other != nil {
		leader = *other
	}
	_ = json.NewEncoder(w).Encode(api.Hello{
		Cluster: s.cluster, Member: s.member().ID, Term: raftstate.Term(s.term.Load()), Leader: leader.ID,
		Members: raftstate.Servers{leader}, MaxFormat: catalog.Format2, Site: *s.standing.Load(),
	})
	s.greeted.Add(1)
}

func listing(t *testing.T, options client.Options, sites ...*scriptedSite) *client.Client {
	var addresses []string
	for _, s := range sites {
		addresses = append(addresses, s.address)
	}
	c := must(client.New(addresses, options))
	t.Cleanup(c.Close)
	return c
}

func wantReadFrom(t *testing.T, c *client.Client, s *scriptedSite) {
	t.Helper()
	if got, err := c.Describe(t.Context(), 1); err != nil || got.Channel != string(s.cluster) {
		t.Fatalf("a read got %q, %v; want it from %s", got.Channel, err, s.cluster)
	}
}

func wantWriteTo(t *testing.T, c *client.Client, s *scriptedSite) {
	t.Helper()
	if got, err := c.Stop(t.Context(), 1); err != nil || got.Channel != string(s.cluster) {
		t.Fatalf("a write got %q, %v; want it at %s", got.Channel, err, s.cluster)
	}
}

// awaitGreetings returns once a client has had time to take in an answer that a site gave after the call.
func awaitGreetings(t *testing.T, s *scriptedSite) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for enough := s.greeted.Load() + 2; s.greeted.Load() < enough; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("nobody asks %s", s.cluster)
		}
	}
}

// briefly is for a call that is expected to wait in vain.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestTwoClustersAreAcceptedOnlyAsAPair(t *testing.T) {
	t.Parallel()
	primary := siteAs(t, "a", client.SitePrimary, 1)
	standby, rival := siteAs(t, "b", client.SiteStandby, 1), siteAs(t, "c", client.SitePrimary, 1)
	stranger, starting := siteAs(t, "d", client.SiteStandby, 1), siteAs(t, "e", "", 0)
	stranger.standing.Store(&catalog.Standing{Family: "another", Generation: 1, Role: client.SiteStandby})
	starting.standing.Store(&catalog.Standing{})

	wantWriteTo(t, listing(t, client.Options{}, standby, starting, primary), primary)
	for _, refused := range []*client.Client{
		listing(t, client.Options{}, primary, rival),
		listing(t, client.Options{}, primary, stranger),
		listing(t, client.Options{}, standby, primary, rival),
		listing(t, client.Options{OneSite: true}, primary, standby),
	} {
		wantRefusal(t, errorOf(refused.Stop(t.Context(), 1)), client.ErrInvalid)
	}
}

func TestAClientStaysAwayFromAClusterThatTurnsOutNoPartner(t *testing.T) {
	t.Parallel()
	for name, standing := range map[string]catalog.Standing{
		"a stranger": {Family: "another", Generation: 5, Role: client.SitePrimary},
		"a rival":    {Family: "family", Generation: 1, Role: client.SitePrimary},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, other := siteAs(t, "a", client.SitePrimary, 1), siteAs(t, "b", client.SiteStandby, 1)
			c := listing(t, client.Options{}, own, other)
			other.down.Store(true)
			wantWriteTo(t, c, own)
			other.standing.Store(&standing)
			other.down.Store(false)
			own.down.Store(true)
			awaitGreetings(t, other)
			if _, err := c.Stop(briefly(t), 1); err == nil || other.changes.Load() > 0 {
				t.Errorf("got %v, and %d changes have reached the other", err, other.changes.Load())
			}
		})
	}
}

// stop is what StopStandby does to a standing.
func (s *scriptedSite) stop() {
	s.standing.Store(&catalog.Standing{Family: "a new one", Role: client.SitePrimary})
}

func TestAStoppedStandbyNeverStandsInAgain(t *testing.T) {
	t.Parallel()
	primary, standby := siteAs(t, "a", client.SitePrimary, 1), siteAs(t, "b", client.SiteStandby, 1)
	c := listing(t, client.Options{}, primary, standby)
	wantReadFrom(t, c, primary)
	primary.down.Store(true)
	wantReadFrom(t, c, standby)
	standby.stop()
	wantRefusal(t, errorOf(c.Describe(briefly(t), 1)), context.DeadlineExceeded)
	standby.become(client.SiteStandby, 1) // as a follower that lags would say
	wantRefusal(t, errorOf(c.Describe(briefly(t), 1)), context.DeadlineExceeded)
	primary.down.Store(false)
	wantReadFrom(t, c, primary)
}

func TestAClientThatKnowsOnlyAStandbyGoesWithItWhenItIsStopped(t *testing.T) {
	t.Parallel()
	gone, standby := siteAs(t, "a", client.SitePrimary, 1), siteAs(t, "b", client.SiteStandby, 1)
	gone.down.Store(true)
	c := listing(t, client.Options{Timeout: 5 * time.Second}, gone, standby)
	wantReadFrom(t, c, standby)
	standby.stop()
	wantWriteTo(t, c, standby)
}

func TestANewClientWaitsForThePrimaryOfTheHigherGeneration(t *testing.T) {
	t.Parallel()
	old, promoted := siteAs(t, "a", client.SitePrimary, 1), siteAs(t, "b", client.SitePrimary, 2)
	promoted.slowness.Store(int64(100 * time.Millisecond))
	wantWriteTo(t, listing(t, client.Options{}, old, promoted), promoted)
}

func TestAClientNeverGoesBackToALowerGeneration(t *testing.T) {
	t.Parallel()
	old, promoted := siteAs(t, "a", client.SitePrimary, 1), siteAs(t, "b", client.SitePrimary, 2)
	old.down.Store(true)
	c := listing(t, client.Options{}, old, promoted)
	wantWriteTo(t, c, promoted)
	promoted.down.Store(true)
	old.down.Store(false)
	// Fenced, it still has messages that were given up.
	for i, role := range []client.SiteRole{client.SitePrimary, client.SiteFenced} {
		old.become(role, client.Generation(i+1))
		_, writing := c.Stop(briefly(t), 1)
		_, reading := c.Describe(briefly(t), 1)
		if writing == nil || reading == nil || old.changes.Load() > 0 {
			t.Errorf("with the old site %s: %v, %v, and %d changes", role, writing, reading, old.changes.Load())
		}
	}
}

func TestAnIdleClientHearsOfAForcedPromotionThatTheOldPrimaryHasNot(t *testing.T) {
	t.Parallel()
	old, standby := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, old, standby)
	wantWriteTo(t, c, old)
	standby.become(client.SitePrimary, 1)
	awaitGreetings(t, standby)
	wantWriteTo(t, c, standby)
}

func TestTheVeryNextReadAfterASwitchIsFromTheNewPrimary(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	a.term.Store(9) // terms say nothing between sites
	c := listing(t, client.Options{}, a, b)
	for generation := range client.Generation(4) {
		wantReadFrom(t, c, a)
		a.become(client.SiteStandby, generation+1)
		b.become(client.SitePrimary, generation+1)
		a, b = b, a
	}
}

// A former leader passes the read on to its successor, and may itself have yet to hear of the switch.
func TestAReadThatWasPassedOnIsNotVouchedForByTheMemberThatPassedItOn(t *testing.T) {
	t.Parallel()
	former, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, former, b)
	wantReadFrom(t, c, former)
	successor := siteAs(t, "a", client.SiteStandby, 1)
	successor.term.Store(2)
	former.members.Store(new(successor.member()))
	former.term.Store(2)
	b.become(client.SitePrimary, 1)
	wantReadFrom(t, c, b)
}

func TestTheVeryNextReplayToASubscriptionAfterASwitchWaitsAtTheNewPrimary(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, a, b)
	for generation := range client.Generation(4) {
		sent, err := c.Send(t.Context(), 1, "audit", client.SendOptions{})
		if err != nil || string(sent.ID) != string(a.cluster) {
			t.Fatalf("the replay waits at %q, %v; want it at %s", sent.ID, err, a.cluster)
		}
		a.become(client.SiteStandby, generation+1)
		b.become(client.SitePrimary, generation+1)
		a, b = b, a
	}
}

func TestAWriteWaitsOutTheMomentWithoutAPrimary(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, a, b)
	wantWriteTo(t, c, a)
	a.become(client.SiteFenced, 1)
	wantRefusal(t, errorOf(listing(t, client.Options{Timeout: time.Second}, a, b).Stop(t.Context(), 1)),
		client.ErrUnavailable)

	written := make(chan error)
	go func() { written <- errorOf(c.Stop(t.Context(), 1)) }()
	awaitGreetings(t, b)
	b.become(client.SitePrimary, 1)
	if err := <-written; err != nil || b.changes.Load() != 1 {
		t.Errorf("got %v, and %d changes have reached the new primary", err, b.changes.Load())
	}
}

func TestAStandbyServesReadsWhileNoPrimaryAnswers(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, a, b)
	wantReadFrom(t, c, a)
	a.down.Store(true)
	wantReadFrom(t, c, b)
	wantReadFrom(t, listing(t, client.Options{}, a, b), b)
	wantRefusal(t, errorOf(c.Describe(client.PrimaryOnly(briefly(t)), 1)), context.DeadlineExceeded)
	wantRefusal(t, errorOf(c.Stop(briefly(t), 1)), context.DeadlineExceeded)

	a.down.Store(false)
	wantWriteTo(t, c, a)
	wantReadFrom(t, c, a)
}

func TestAClientOfOneSiteGetsItsRefusalAtOnce(t *testing.T) {
	t.Parallel()
	gone := siteAs(t, "b", client.SiteStandby, 0)
	gone.down.Store(true)
	for _, role := range []client.SiteRole{client.SiteStandby, client.SiteFenced} {
		s := siteAs(t, "b", role, 0)
		alone, kept := listing(t, client.Options{}, s), listing(t, client.Options{OneSite: true}, s, gone)
		for _, c := range []*client.Client{alone, kept} {
			wantRefusal(t, errorOf(c.Stop(t.Context(), 1)), client.ErrStandby)
			wantReadFrom(t, c, s)
		}
	}
}

func TestAWriteThatWaitsInVainNamesTheStandbyAndTheSilentAddress(t *testing.T) {
	t.Parallel()
	standby, silent := siteAs(t, "b", client.SiteStandby, 0), siteAs(t, "a", client.SitePrimary, 0)
	silent.slowness.Store(int64(time.Hour))
	const patience = 2 * time.Second
	limited, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, pastDeadline := listing(t, client.Options{}, standby, silent).Stop(limited, 1)
	wantRefusal(t, pastDeadline, context.DeadlineExceeded)
	impatient := listing(t, client.Options{Timeout: patience}, standby, silent)
	_, pastTimeout := impatient.Publisher(t.Context(), 1, client.PublisherOptions{})

	for _, err := range []error{pastDeadline, pastTimeout} {
		wantRefusal(t, err, client.ErrUnavailable)
		wantRefusal(t, err, client.ErrStandby)
		for _, want := range []string{"is a standby", scriptedSource, "(" + silent.address + " did not answer)"} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q lacks %q", err, want)
			}
		}
	}
}

func TestAClientKeepsUpWithTheMembersOfTheSiteThatItIsNotUsing(t *testing.T) {
	t.Parallel()
	a, listed := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, a, listed)
	wantWriteTo(t, c, a)
	heir := siteAs(t, "b", client.SiteStandby, 0)
	listed.members.Store(new(heir.member()))
	awaitGreetings(t, heir)
	listed.down.Store(true)
	a.down.Store(true)
	heir.become(client.SitePrimary, 1)
	wantWriteTo(t, c, heir)
}

// failsAndGivesWay has a primary leave a change in doubt, and the standby take over.
func failsAndGivesWay(primary, standby *scriptedSite) {
	primary.onChange.Store(new(func() error {
		primary.become(client.SiteStandby, 1)
		standby.become(client.SitePrimary, 1)
		return fault.New(fault.OutcomeUnknown, "the epoch has ended")
	}))
}

func TestAnotherSitesRefusalSettlesNoEarlierTry(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	b.term.Store(9)
	b.onChange.Store(new(func() error { return fault.New(fault.Conflict, "no") }))
	failsAndGivesWay(a, b)
	_, err := listing(t, client.Options{}, a, b).Stop(t.Context(), 1)
	if !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, client.ErrConflict) {
		t.Errorf("got %v", err)
	}
}

func TestALateSuccessFromASupersededPrimaryIsNotBelieved(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	c := listing(t, client.Options{}, a, b)
	a.onChange.Store(new(func() error {
		b.become(client.SitePrimary, 1)
		for t.Context().Err() == nil {
			_, _ = c.Status(t.Context()) // which asks both sites
			if got, _ := c.Describe(t.Context(), 1); got.Channel == "b" {
				break
			}
		}
		return nil
	}))
	wantWriteTo(t, c, b)
}

func TestARemovalIsNotRetriedAtAnotherSite(t *testing.T) {
	t.Parallel()
	a, b := siteAs(t, "a", client.SitePrimary, 0), siteAs(t, "b", client.SiteStandby, 0)
	failsAndGivesWay(a, b)
	err := listing(t, client.Options{}, a, b).RemoveMember(t.Context(), "n3")
	if !errors.Is(err, client.ErrOutcomeUnknown) || b.changes.Load() > 0 {
		t.Errorf("got %v, and %d changes have reached the other site", err, b.changes.Load())
	}
}
