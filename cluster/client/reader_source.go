package client

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

type replayStream = stream[wire.ReplayOpened]

// open begins the replay.
func (r *Reader) open(ctx context.Context, query api.ReplayQuery, after raftstate.Term) error {
	directory := r.client.directory
	answered, err := directory.askAll(ctx, after)
	if err != nil {
		return err
	}
	all, during := directory.all()
	if err := directory.checkNeed(ctx, during); err != nil {
		return err
	}
	targets, err := r.targets(ctx, all, answered)
	if err != nil {
		return err
	}
	won := r.askAny(ctx, targets, during, query)
	if won.err != nil {
		return won.err
	}
	for _, passedOver := range targets[:won.number] {
		directory.shun(passedOver.Member)
	}
	from := targets[won.number].Member
	r.planned = during
	r.adopt(won.answer.opened.Range)
	r.merge = replay.New(replay.Config{
		From: r.cursor, Sources: r.sources, Timeout: r.client.timeout,
		Feed: r.newFeed(won.answer, from), Name: from.Name(),
	})
	return nil
}

// askAny puts a query to the members, best first. It is ErrLimit only if all that answer are full.
func (r *Reader) askAny(
	ctx context.Context, targets []transport.Target, during *stay, query api.ReplayQuery,
) finish[replayStream] {
	directory := r.client.directory
	return race[replayStream]{
		tries: len(targets),
		try: func(ctx context.Context, i int) (replayStream, error) {
			s, err := r.ask(ctx, targets[i].Member, query)
			from := respondent{Target: directory.routeTo(targets[i].Member), stay: during}
			verdict := directory.review(ctx, from, err)
			if err == nil && verdict != nil {
				s.close()
			}
			return s, verdict
		},
		decisive: func(_ int, err error) bool {
			return during.isOver() || !transient(err) && !errors.Is(err, ErrLimit)
		},
		discard: replayStream.close,
	}.run(ctx)
}

// ask puts the query to one member.
func (r *Reader) ask(ctx context.Context, member catalog.MemberID, query api.ReplayQuery) (replayStream, error) {
	// A member may wait this long for a leader before it answers from what it knows.
	const answerLimit = 3 * time.Second
	asking, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	directory := r.client.directory
	to := directory.routeTo(member)
	open := wire.ReplayOpen{Query: &query, Trailers: true, Days: true}
	s, err := openStream[wire.ReplayOpened](asking, directory, to, api.ReplayPath, open)
	if errors.Is(err, ErrUnavailable) && directory.isDetour(to) {
		// This may be only the relay's word that the member is down, which must not outrank another's refusal.
		return s, errors.New(err.Error())
	}
	if err != nil {
		return s, err
	}
	if err := r.checkPlan(ctx, query, s.opened.Range, to.Member); err != nil {
		s.close()
		return s, err
	}
	return s, nil
}

// targets lists the members to read from, best first.
func (r *Reader) targets(ctx context.Context, all, answered []transport.Target) ([]transport.Target, error) {
	directory := r.client.directory
	if len(all) == 0 {
		return nil, fault.New(fault.Unavailable, "the members have not formed a cluster yet")
	}
	if r.member == "" {
		sortForReading(all, answered, directory.current().Member)
		directory.putShunnedLast(all)
		return all, nil
	}
	matches, err := named(all, r.member)
	for _, match := range matches {
		directory.awaitDirect(ctx, match.Member)
	}
	return matches, err
}

// sortForReading puts followers first, to spare the leader, except that a member on a Unix socket
// beats any other, and one that just answered beats one that did not.
func sortForReading(all, answered []transport.Target, leading catalog.MemberID) {
	rank := func(t transport.Target) int {
		switch {
		case !isAmong(answered, t):
			return 3
		case isSocket(t.Address):
			return 0
		case t.Member != leading:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(all, func(a, b transport.Target) int { return rank(a) - rank(b) })
}

func named(all []transport.Target, name string) ([]transport.Target, error) {
	var names []string
	var matches []transport.Target
	for _, to := range all {
		names = append(names, to.Member.Name())
		if to.Member.Name() == name {
			matches = append(matches, to)
		}
	}
	if matches == nil {
		return nil, fault.New(fault.NotFound, "there is no member %q; the members are %s",
			name, strings.Join(names, ", "))
	}
	return matches, nil
}

// sources lists the members that the replay can go on from. The one that it was reading has just
// failed, and so comes last.
func (r *Reader) sources(ctx context.Context) ([]replay.Source, error) {
	// The members are known already, so a round that hangs on dead connections is not waited for.
	asking, cancel := context.WithTimeout(ctx, roundGrace)
	defer cancel()
	answered, err := r.client.directory.askAll(asking, 0)
	if err != nil && asking.Err() == nil {
		return nil, err
	}
	all, during := r.client.directory.all()
	if during.duty == outOfUse {
		return nil, r.client.directory.explain(during)
	}
	if during != r.valid {
		if err := r.carryOver(ctx, all, answered, during); err != nil {
			return nil, err
		}
		r.valid = during
	}
	targets, err := r.targets(ctx, all, answered)
	leading := r.client.directory.current()
	var fresh, failed []replay.Source
	for _, to := range targets {
		source := replay.Source{
			Name: to.Member.Name(),
			Open: func(ctx context.Context, from catalog.Cursor, verify bool) (replay.Feed, error) {
				// Followers turn readers away while their leader is sick, and serve them again once it is replaced.
				if to.Member == leading.Member {
					watched, stop := r.client.directory.untilReplaced(ctx, leading, silence)
					defer stop()
					ctx = watched
				}
				return r.resume(ctx, to.Member, from, verify)
			},
		}
		if source.Name == r.merge.Source() {
			failed = append(failed, source)
		} else {
			fresh = append(fresh, source)
		}
	}
	return append(fresh, failed...), err
}

// resume asks a member for the rest of the range.
func (r *Reader) resume(
	ctx context.Context, member catalog.MemberID, from catalog.Cursor, verify bool,
) (replay.Feed, error) {
	directory := r.client.directory
	if r.valid.isOver() {
		return nil, errMoved
	}
	// A lost site may leave this unanswered for long, while the client has moved to another.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.valid.life, cancel)()

	rest := r.bounds
	rest.From = from
	to := directory.routeTo(member)
	s, err := openStream[wire.ReplayOpened](ctx, directory, to, api.ReplayPath,
		wire.ReplayOpen{Resume: &rest, Verify: verify, Trailers: true, Days: true})
	if err != nil && r.valid.isOver() {
		return nil, errMoved
	}
	if err != nil {
		return nil, directory.review(ctx, respondent{Target: to, stay: r.valid}, err)
	}
	return r.newFeed(s, member), nil
}

// memberFeed has the client's readers avoid a member that goes silent or says that it cannot serve.
type memberFeed struct {
	replay.Feed
	directory *directory
	member    catalog.MemberID
	stay      *stay
	unwatch   func() bool
}

func (r *Reader) newFeed(s replayStream, from catalog.MemberID) replay.Feed {
	feed := wire.NewFeed(s.conn, r.setNames)
	feed.OnDay = r.enterDay
	unwatch := context.AfterFunc(r.valid.life, feed.Close)
	return memberFeed{Feed: feed, directory: r.client.directory, member: from, stay: r.valid, unwatch: unwatch}
}

func (f memberFeed) Close() {
	f.unwatch()
	f.Feed.Close()
}

// Next gives nothing once the stay is over. That closes the feed, but not at once, and a replaced primary that has yet
// to hear of it may still send messages that are no part of the history.
func (f memberFeed) Next(deadline time.Time) (replay.Piece, error) {
	if f.stay.isOver() {
		return replay.Piece{}, errMoved
	}
	piece, err := f.Feed.Next(deadline)
	if f.stay.isOver() {
		return replay.Piece{}, errMoved
	}
	if err == nil {
		return piece, nil
	}
	silent := errors.Is(err, os.ErrDeadlineExceeded)
	if silent || errors.Is(err, ErrUnavailable) {
		f.directory.shun(f.member)
	}
	if silent {
		f.directory.dialer.CloseIdle() // if a firewall has forgotten this connection, it has forgotten those too
	}
	return piece, err
}
