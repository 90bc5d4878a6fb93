// Package client is the Go client of a Tapedeck cluster. It finds the leader, pipelines, and rides
// out failovers without losing, repeating or reordering a message.
//
// # Errors
//
// An error from a call that changes something means one of two things. If it matches
// ErrOutcomeUnknown, the change may have been made. Any other error is a refusal, and nothing was
// changed. Test for the kinds with errors.Is, and reach a position with errors.As and *Error.
//
// # What is promised
//
// Later releases keep every name of this package and of its package resume, except those that say
// that they are for Tapedeck's own use, and may add more. Each type, constant and error that they use
// has a name here, so a program needs no other import. Some of these names are aliases, whose fields
// "go doc" shows under package model.
//
// Package clustertest starts a cluster inside a test.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

const defaultTimeout = 30 * time.Second

// Options adjusts a Client. The zero value suits a cluster without credentials.
type Options struct {
	// Timeout bounds how long any call goes on without progress. The bytes of a large message or answer
	// count as progress while they are on their way. The default is 30 seconds.
	Timeout time.Duration
	// TLS holds the cluster's CA in RootCAs, and any certificate of the client's own.
	TLS *tls.Config
	// Token is the secret of one line of the members' tokens file. It decides the role if there is a
	// certificate too, and without TLS it is sent only to loopback. Space around it is ignored.
	Token string
	// Dialer, if set, makes every connection in place of the machine's network.
	Dialer Dialer
	// OneSite keeps the client to one cluster whatever its role, and refuses addresses that lead to a second.
	OneSite bool
}

// Dialer makes a client's connections.
type Dialer interface {
	// Dial connects to HOST:PORT or unix:PATH. TLS is added on top of what it returns.
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// Client is a handle on one cluster, or on a cluster and its standbys. It is safe for concurrent use.
type Client struct {
	timeout   time.Duration
	dialer    *transport.Dialer
	directory *directory
	starts    chan struct{} // has a place for each Start that is on its way
	commits   sharedCommits

	waitingPublishers atomic.Int32 // those with a batch that is finished and unacknowledged
}

// mostStarts is how many calls of Start go out at once. They fill a batch in the leader's log, and further
// ones are answered sooner by waiting for these connections than by making their own.
const mostStarts = 128

// New returns a client for the cluster that any of the addresses belongs to. An address is
// HOST:PORT, or unix:PATH for a member's socket. It may be a load balancer's or a port forward's, and the
// only one that the client can reach. Nothing is dialled until the first call.
//
// The addresses may also be those of a cluster and its standbys, which must all accept the options' credentials. The
// client then uses the primary, and follows a promotion. While no primary answers, a standby serves its reads and its
// writes wait.
func New(addresses []string, options Options) (*Client, error) {
	if len(addresses) == 0 {
		return nil, fault.New(fault.Invalid, "no member's address was given; name at least one, as HOST:PORT")
	}
	for _, address := range addresses {
		if err := checkAddress(address); err != nil {
			return nil, err
		}
	}
	if options.Timeout <= 0 {
		options.Timeout = defaultTimeout
	}
	dialer := &transport.Dialer{
		TLS: options.TLS, Token: strings.TrimSpace(options.Token), Relay: true, KeepIdle: mostStarts,
	}
	if options.Dialer != nil {
		dialer.Dial = options.Dialer.Dial
	}
	if strings.ContainsFunc(dialer.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fault.New(fault.Invalid, "a token is one word of ASCII characters; give only the secret")
	}
	return &Client{
		timeout: options.Timeout, dialer: dialer, directory: newDirectory(dialer, addresses, options.OneSite),
		starts: make(chan struct{}, mostStarts),
	}, nil
}

func checkAddress(address string) error {
	if isSocket(address) {
		return nil
	}
	if strings.Contains(address, "@") {
		return fault.New(fault.Invalid,
			"an address holds no name or password; write it as HOST:PORT, and give a token separately")
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || strings.Contains(address, "/") {
		return fault.New(fault.Invalid, "%q is not a member's address; write it as HOST:PORT", address)
	}
	return nil
}

func isSocket(address string) bool { return strings.HasPrefix(address, "unix:") }

// Close releases the client's connections. Close its publishers and readers first.
func (c *Client) Close() {
	c.directory.close()
	c.dialer.CloseIdle()
}

// leaderCanResolve reports whether a confirmed leader answers for a recording within a moment.
func (c *Client) leaderCanResolve(ctx context.Context, id RecordingID) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second/2)
	defer cancel()
	recording, err := c.Describe(ctx, id)
	if err != nil {
		return errors.Is(err, ErrNotFound)
	}
	return recording.State != RecordingBlocked
}
