// Package client is the Go client of a Tapedeck cluster. It finds the leader, pipelines, and rides
// out failovers without losing, repeating or reordering a message.
//
// # Errors
//
// An error from a call that changes something means one of two things. If it matches
// ErrOutcomeUnknown, the change may have been made. Any other error is a refusal, and nothing was
// changed. Test for the kinds with errors.Is, and reach a position with errors.As and *Error.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

const defaultTimeout = 30 * time.Second

// Options adjusts a Client. The zero value suits a cluster without credentials.
type Options struct {
	// Timeout bounds how long any call goes on without progress. The default is 30 seconds.
	Timeout time.Duration
	// TLS holds the cluster's CA in RootCAs, and any certificate of the client's own.
	TLS *tls.Config
	// Token is the secret of one line of the members' tokens file. It decides the role if there is a
	// certificate too, and without TLS it is sent only to loopback. Space around it is ignored.
	Token string
}

// Client is a handle on one cluster. It is safe for concurrent use.
type Client struct {
	timeout   time.Duration
	dialer    *transport.Dialer
	directory *directory
}

// New returns a client for the cluster that any of the addresses belongs to. An address is
// HOST:PORT, or unix:PATH for a member's socket. Nothing is dialled until the first call.
func New(addresses []string, options Options) (*Client, error) {
	if len(addresses) == 0 {
		return nil, fault.New(fault.Invalid, "no member's address was given; name at least one, as HOST:PORT")
	}
	for _, address := range addresses {
		if strings.Contains(address, "@") && !isSocket(address) {
			return nil, fault.New(fault.Invalid, "an address holds no name or password; write it as HOST:PORT, and give a token separately")
		}
		if _, port, err := net.SplitHostPort(address); (err != nil || port == "" || strings.Contains(address, "/")) && !isSocket(address) {
			return nil, fault.New(fault.Invalid, "%q is not a member's address; write it as HOST:PORT", address)
		}
	}
	if options.Timeout <= 0 {
		options.Timeout = defaultTimeout
	}
	dialer := &transport.Dialer{TLS: options.TLS, Token: strings.TrimSpace(options.Token)}
	if strings.ContainsFunc(dialer.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fault.New(fault.Invalid, "a token is one word of ASCII characters; give only the secret")
	}
	return &Client{options.Timeout, dialer, newDirectory(dialer, addresses)}, nil
}

func isSocket(address string) bool { return strings.HasPrefix(address, "unix:") }

// Close releases the client's connections. Close its publishers and readers first.
func (c *Client) Close() {
	c.directory.close()
	c.dialer.CloseIdle()
}

// call asks the leader. A client that is let in only at a member's socket has that member forward.
func call[Out, In any](ctx context.Context, c *Client, to leader, method, path string, in In) (Out, error) {
	out, err := transport.Call[Out](ctx, c.dialer, to.Target, method, path, in)
	if at := slices.IndexFunc(c.directory.seeds, isSocket); at >= 0 && errors.Is(err, fault.WrongTarget) {
		socket := transport.Target{Address: c.directory.seeds[at], Identity: transport.Identity{Cluster: to.Cluster}}
		return transport.Call[Out](ctx, c.dialer, socket, method, path, in)
	}
	return out, err
}

// get reads from the leader.
func get[Out any](ctx context.Context, c *Client, path string) (out Out, err error) {
	err = c.withLeader(ctx, c.timeout, func(ctx context.Context, to leader) (err error) {
		out, err = call[Out](ctx, c, to, http.MethodGet, path, api.None{})
		return err
	})
	return out, err
}

// leaderCanResolve reports whether a confirmed leader answers for a recording within a moment.
func (c *Client) leaderCanResolve(ctx context.Context, id RecordingID) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second/2)
	defer cancel()
	recording, err := c.Describe(ctx, id)
	return err == nil && recording.State != RecordingBlocked || errors.Is(err, ErrNotFound)
}

// post asks the leader for a change. The body must make repeating it safe.
func post[Out, In any](ctx context.Context, c *Client, path string, in In) (out Out, err error) {
	uncertain := false
	var last error
	err = c.withLeader(ctx, c.timeout, func(ctx context.Context, to leader) (err error) {
		out, err = call[Out](ctx, c, to, http.MethodPost, path, in)
		refusal, answered := errors.AsType[*Error](err)
		uncertain = uncertain || answered && refusal.Code == fault.OutcomeUnknown || !answered && !errors.Is(err, syscall.ECONNREFUSED) && !untrusted(err)
		last = err
		return err
	})
	// A later leader's refusal settles it: that leader would have known the request's id. A
	// refusal of credentials does not, since it comes before the request is read.
	if err != nil && uncertain && (transient(last) || untrusted(last) || errors.Is(last, fault.Unauthorized) || errors.Is(last, fault.Forbidden)) {
		return out, outcomeUnknown(err)
	}
	return out, err
}

// withLeader runs attempt against the leader until it succeeds, is refused for good, or has taken
// too long. An attempt is cancelled when another leader appears.
func (c *Client) withLeader(ctx context.Context, timeout time.Duration, attempt func(context.Context, leader) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	to := c.directory.current()
	var cause error
	for limited.Err() == nil {
		if to.Address != "" {
			watched, stop := c.directory.untilReplaced(limited, to)
			err := attempt(watched, to)
			stop()
			if err == nil || !transient(err) {
				return err
			}
			if cause == nil || limited.Err() == nil {
				cause = err
			}
		}
		var err error
		if to, err = c.directory.successor(limited, to); err != nil && limited.Err() == nil {
			if !transient(err) || errors.Is(err, errStrangers) {
				return err
			}
			cause = err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return timedOut(timeout, cause)
}

func timedOut(timeout time.Duration, cause error) error {
	if cause == nil {
		cause = errors.New("no member answered")
	}
	code := fault.Unavailable
	if errors.Is(cause, fault.Blocked) {
		code = fault.Blocked
	}
	return fault.New(code, "no progress for %v: %v; \"clusterctl status\" shows the cluster's state", timeout.Round(time.Millisecond), cause)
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
	return fmt.Errorf("%w: %w", fault.New(fault.OutcomeUnknown, "the outcome is unknown"), cause)
}
