package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// get reads from the leader.
func get[Out any](ctx context.Context, c *Client, path string) (out Out, err error) {
	err = c.withLeader(ctx, c.timeout, func(ctx context.Context, to leader) (err error) {
		out, err = exchange[Out](ctx, c, to, http.MethodGet, path, api.None{})
		return err
	})
	return out, err
}

// exchange makes one request.
func exchange[Out, In any](ctx context.Context, c *Client, to leader, method, path string, in In) (Out, error) {
	out, end := attempt[Out](ctx, c, to, method, path, in)
	return out, end.verdict
}

// ending is how one request ended.
type ending struct {
	outcome error // what became of it at the site that was asked
	verdict error // what the caller is to make of that, given that there may be another site
}

// attempt makes one request. A site that takes a change has said that it is the primary, and one that answers a read
// or refuses has not.
func attempt[Out, In any](ctx context.Context, c *Client, to leader, method, path string, in In) (Out, ending) {
	out, err := transport.Call[Out](ctx, c.dialer, to.Target, method, path, in)
	if tookChange := err == nil && method != http.MethodGet; tookChange {
		doubt := c.directory.checkChangeCounts(ctx, to.stay)
		return out, ending{outcome: doubt, verdict: doubt}
	}
	return out, ending{outcome: err, verdict: c.directory.review(ctx, to.respondent(), err)}
}

// post asks the leader for a change. The body must make repeating it safe.
func post[Out, In any](ctx context.Context, c *Client, path string, in In) (Out, error) {
	return postInTurn[Out](ctx, c, nil, path, in)
}

// postInTurn is post whose tries each take a place in turns, unless that is nil. The wait for one counts
// towards the call's time limit.
func postInTurn[Out, In any](
	ctx context.Context, c *Client, turns chan struct{}, path string, in In,
) (out Out, err error) {
	var doubted []leader // those that may have made the change
	var last error
	var lastAsked leader
	err = c.whileProgressing(forChange(ctx), func(ctx context.Context, to leader) error {
		if turns != nil {
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
			case <-ctx.Done():
				return fault.New(fault.Unavailable, "the leader has yet to answer this client's earlier requests")
			}
		}
		inTerm := fmt.Sprintf("%s?%s=%d", path, api.TermParameter, to.term)
		var end ending
		out, end = attempt[Out](ctx, c, to, http.MethodPost, inTerm, in)
		if mayHaveTakenEffect(end.outcome) {
			doubted = append(doubted, to)
		}
		last = end.outcome
		lastAsked = to
		return end.verdict
	})
	if err == nil || len(doubted) == 0 {
		return out, err
	}
	// A later leader's refusal settles an earlier try. That leader would have known the request's id if
	// the try had taken effect, and accepts nothing that was sent in an earlier term. That holds only within
	// a cluster, and not for one that refuses every write.
	mayYetTakeEffect := func(try leader) bool { return try.Cluster != lastAsked.Cluster || try.term >= lastAsked.term }
	judged := !transient(last) && !refusedUnread(last) && !errors.Is(last, ErrStandby)
	settled := judged && !slices.ContainsFunc(doubted, mayYetTakeEffect)
	if !settled {
		return out, outcomeUnknown(err)
	}
	return out, err
}

// mayHaveTakenEffect reports whether a try that ended so may have changed something.
func mayHaveTakenEffect(err error) bool {
	if refusal, answered := errors.AsType[*Error](err); answered {
		return refusal.Code == fault.OutcomeUnknown
	}
	neverSent := errors.Is(err, syscall.ECONNREFUSED) || untrusted(err)
	return !neverSent
}

// refusedUnread reports whether credentials or a connection were refused, which happens before the
// request is read. That says nothing about the request.
func refusedUnread(err error) bool {
	badCredentials := untrusted(err) || errors.Is(err, fault.Unauthorized) || errors.Is(err, fault.Forbidden)
	return badCredentials || errors.Is(err, fault.Limit)
}

// await puts a request to the leader that it may hold for a time. Unlike withLeader, it takes that
// silence as no sign of trouble, so idle subscribers do not keep asking every member who leads.
func await[Out, In any](
	ctx context.Context, c *Client, held time.Duration, method, path string, in In,
) (out Out, err error) {
	if method != http.MethodGet {
		ctx = forChange(ctx)
	}
	if to := c.directory.current(); to.Address != "" && c.directory.checkNeed(ctx, to.stay) == nil {
		patient, cancel := context.WithTimeout(ctx, held+roundLimit)
		defer cancel()
		out, err = exchange[Out](patient, c, to, method, path, in)
		if err == nil || !transient(err) {
			return out, err
		}
	}
	err = c.withLeader(ctx, held+c.timeout, func(ctx context.Context, to leader) (err error) {
		out, err = exchange[Out](ctx, c, to, method, path, in)
		return err
	})
	return out, err
}

// withLeader runs attempt against the leader until it succeeds, is refused for good, or has taken
// too long. An attempt is cancelled when another leader appears.
func (c *Client) withLeader(
	ctx context.Context, timeout time.Duration, attempt func(context.Context, leader) error,
) error {
	limited, limit := withStallLimit(ctx, timeout)
	defer limit.release()
	to := c.directory.current()
	var cause error
	for limited.Err() == nil {
		if to.Address != "" {
			err := c.try(limited, to, attempt)
			if err == nil || !transient(err) {
				return err
			}
			if cause == nil || limited.Err() == nil {
				cause = err
			}
			limit.restore()
			if errors.Is(err, transport.ErrDead) {
				to = c.directory.current() // its address has just answered, so it is worth another try at once
				continue
			}
		}
		var err error
		to, err = c.directory.successor(limited, to)
		if err != nil && limited.Err() == nil {
			if !transient(err) || errors.Is(err, errStrangers) {
				return err
			}
			cause = err
		}
	}
	return gaveUp(ctx, timeout, cause)
}

// gaveUp is the error of a call whose ctx has ended, or else whose time has run out. cause is its last failure.
func gaveUp(ctx context.Context, timeout time.Duration, cause error) error {
	if ctx.Err() == nil {
		return timedOut(timeout, cause)
	}
	// Its addresses may be wrong, and a bare deadline would not lead anyone to look at those.
	waitedForPrimary := errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(cause, ErrStandby)
	if waitedForPrimary {
		return fmt.Errorf("%w: %w", context.Cause(ctx), cause)
	}
	return context.Cause(ctx)
}

// try makes one attempt, if the leader's site will do for it.
func (c *Client) try(ctx context.Context, to leader, attempt func(context.Context, leader) error) error {
	if err := c.directory.checkNeed(ctx, to.stay); err != nil {
		if errors.Is(err, ErrStandby) {
			c.directory.askForSource(to)
		}
		return err
	}
	watched, stop := c.directory.untilReplaced(ctx, to, 0)
	defer stop()
	return attempt(watched, to)
}

func timedOut(timeout time.Duration, cause error) error {
	if cause == nil {
		cause = errors.New("no member answered")
	}
	code := fault.Unavailable
	if errors.Is(cause, fault.Blocked) {
		code = fault.Blocked
	}
	err := fault.New(code, "no progress for %v: %v; \"clusterctl status\" shows the cluster's state",
		timeout.Round(time.Millisecond), cause)
	if errors.Is(cause, ErrStandby) {
		return atStandby{err}
	}
	return err
}

// isRefusal tells a member's answer from a failure of the network.
func isRefusal(err error) bool {
	_, is := errors.AsType[*Error](err)
	return is
}

func untrusted(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}

// transient reports whether another try, perhaps on another member, could succeed.
func transient(err error) bool {
	if untrusted(err) {
		return false
	}
	refusal, answered := errors.AsType[*Error](err)
	if !answered {
		return true
	}
	switch refusal.Code {
	case fault.Unavailable, fault.OutcomeUnknown, fault.Blocked, fault.WrongTarget:
		return true
	}
	return false
}

func outcomeUnknown(cause error) error {
	if errors.Is(cause, ErrOutcomeUnknown) {
		return cause
	}
	unknown := fault.New(fault.OutcomeUnknown, "the outcome is unknown")
	if refusal, is := errors.AsType[*Error](cause); is {
		unknown.Position = refusal.Position // errors.As finds the outer error first
	}
	return fmt.Errorf("%w: %w", unknown, cause)
}
