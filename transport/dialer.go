package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	unixPrefix = "unix:"
	// Browsers reserve the prefix Sec- for themselves.
	dialerHeader = "Sec-Tapedeck"

	maxHandshake = 128 << 10
	dialTimeout  = 10 * time.Second
)

// Dialer reaches members. The zero value is ready to use, and it never goes through a proxy. Its
// fields must not change, and it must not be copied, after the first use.
//
// It finds connections that something on the way has forgotten, and closes them together. It watches those
// of Do and Call by itself. For a stream from Open, see Conn.Doubt.
type Dialer struct {
	// TLS, if set, secures TCP connections. A Unix socket is always plain.
	TLS *tls.Config
	// Token, if set, is sent as a bearer token: over TLS, or else only to loopback or a Unix socket.
	Token string
	// Agent, if set, is sent as the User-Agent, so that a proxy or a capture shows who is calling.
	Agent string
	// From, if set, is the address at which the caller, a member, can be called back.
	From string
	// Relay lets a member that is reached in place of the target pass the request on to it.
	Relay bool
	// KeepIdle, if it is above 8, is how many connections to one address are kept for later requests.
	KeepIdle int
	// Dial, if set, makes the connections in place of the machine's network. See Network.Dial.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	mu     sync.Mutex
	routes map[string]*route // by address
}

// Open connects to path and upgrades the connection to frames. The context bounds only the dial and
// the handshake. A member's refusal is a *fault.Error.
func (d *Dialer) Open(ctx context.Context, to Target, path string) (*Conn, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	request, err = d.addressed(to, request)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)

	route := d.routeTo(to.Address)
	socket, err := route.dial(ctx)
	if err != nil {
		return nil, err
	}
	disarm := context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn, err := d.handshake(socket, to, request)
	inTime := disarm()
	if !inTime {
		err = fmt.Errorf("%s did not answer: %w", to.Address, ctx.Err())
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	route.addStream(conn)
	return conn, nil
}

func (d *Dialer) handshake(stream net.Conn, to Target, request *http.Request) (*Conn, error) {
	if request.URL.Scheme == "https" && !InProcess(stream) {
		secure, err := d.secure(request.Context(), &underlay{Conn: stream}, to.Address)
		if err != nil {
			return nil, exchangeError(to, err)
		}
		stream = secure
	}
	if err := request.Write(stream); err != nil {
		return nil, exchangeError(to, err)
	}
	buffered := bufio.NewReader(io.LimitReader(stream, maxHandshake))
	//nolint:bodyclose // closing would drain it; the socket is closed instead
	response, err := http.ReadResponse(buffered, request)
	if err != nil {
		return nil, exchangeError(to, err)
	}
	switched := response.StatusCode == http.StatusSwitchingProtocols
	if !switched || !strings.EqualFold(response.Header.Get("Upgrade"), protocol) {
		return nil, refusal(to, response)
	}
	early, _ := buffered.Peek(buffered.Buffered())
	return newConn(stream, early), nil
}

// Do sends r, of whose URL only the path and query count, and returns the response whatever its
// status. It does not modify r, which may be a request that a server received. If the connection is
// found dead before the answer begins, it fails with ErrDead, unless the request is Repeatable.
func (d *Dialer) Do(to Target, r *http.Request) (*http.Response, error) {
	r, err := d.addressed(to, r)
	if err != nil {
		return nil, err
	}
	response, err := d.routeTo(to.Address).send(r)
	if err != nil {
		return nil, exchangeError(to, err)
	}
	return response, nil
}

// CloseIdle closes the connections that Do and Call keep for reuse.
func (d *Dialer) CloseIdle() {
	d.mu.Lock()
	routes := maps.Clone(d.routes)
	d.mu.Unlock()
	for _, r := range routes {
		r.pool.CloseIdleConnections()
	}
}

// CloseIdleTo is CloseIdle for one address.
func (d *Dialer) CloseIdleTo(address string) { d.routeTo(address).pool.CloseIdleConnections() }

// addressed returns a copy of r that is aimed at the target.
func (d *Dialer) addressed(to Target, r *http.Request) (*http.Request, error) {
	r = r.Clone(r.Context())
	r.RequestURI = ""
	r.URL.Scheme = "http"
	r.URL.Host = to.Address
	r.Host = to.Address
	switch {
	case strings.HasPrefix(to.Address, unixPrefix):
		r.URL.Host = "localhost"
		r.Host = "localhost"
	case d.TLS != nil:
		r.URL.Scheme = "https"
	case d.Token != "" && !isLoopback(r.URL.Hostname()):
		return nil, fault.New(fault.Unauthorized,
			"a token is not sent to %s without TLS; name the cluster's CA (--tls-ca)", to.Address)
	}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if extra, given := r.Context().Value(headerKey{}).(http.Header); given {
		maps.Copy(r.Header, extra)
	}
	to.address(r.Header)
	r.Header.Set(dialerHeader, "1")
	setEscapedHeader(r.Header, fromHeader, d.From)
	r.Header.Del(relayHeader) // so that a request is relayed once at most
	if d.Relay {
		r.Header.Set(relayHeader, "1")
	}
	if d.Agent != "" {
		r.Header.Set("User-Agent", d.Agent)
	}
	if d.Token != "" {
		r.Header.Set("Authorization", "Bearer "+d.Token)
	}
	return r, nil
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

type headerKey struct{}

// WithHeader returns a context under which every request that a Dialer sends has these headers too.
func WithHeader(ctx context.Context, extra http.Header) context.Context {
	return context.WithValue(ctx, headerKey{}, extra)
}

// HasHeader reports whether ctx comes from WithHeader.
func HasHeader(ctx context.Context) bool { return ctx.Value(headerKey{}) != nil }

// FromDialer reports whether a request bears a Dialer's mark, which no web page can set. Any other
// program can, so it is no credential.
func FromDialer(r *http.Request) bool { return r.Header.Get(dialerHeader) != "" }

func (d *Dialer) secure(ctx context.Context, socket net.Conn, address string) (net.Conn, error) {
	config := d.TLS.Clone()
	config.DynamicRecordSizingDisabled = true // small records help only a reader that can use part of a frame
	config.NextProtos = []string{"http/1.1"}  // the only version that can be upgraded
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			state.ServerName = config.ServerName // which crypto/tls leaves empty for an IP address
			return verify(state)
		}
	}
	stream := tls.Client(socket, config)
	if err := stream.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return stream, nil
}
