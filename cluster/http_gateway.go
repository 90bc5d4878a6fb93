package cluster

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// gatewayTimeout is how long a request may go without progress in the cluster.
	gatewayTimeout = 10 * time.Second
	maxUploads     = 256
)

// gateway publishes and replays for callers that speak only HTTP. It is itself a client of the
// cluster, and so works on any member and rides out failovers.
type gateway struct {
	*member
	client             func() (*client.Client, error)
	uploads, downloads *admission.Slots
	wideWindows        chan struct{}
}

func newGateway(m *member) *gateway {
	return &gateway{
		member: m, uploads: admission.NewSlots(make(chan struct{}, maxUploads)), downloads: admission.NewSlots(make(chan struct{}, m.config.MaxReplays)),
		wideWindows: make(chan struct{}, min(m.config.MaxReceiveMemory/wideWindowMemory, maxUploads)),
		client: sync.OnceValues(func() (*client.Client, error) {
			c, err := client.New([]string{m.address}, client.Options{Timeout: gatewayTimeout, TLS: m.dialer.TLS, Token: m.dialer.Token})
			if err == nil {
				m.workers.Go(func() {
					<-m.ctx.Done()
					c.Close()
				})
			}
			return c, err
		}),
	}
}

// orRefuse answers with the error of a handler that has written nothing.
func orRefuse(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			transport.WriteError(w, err)
		}
	})
}

// parameters reads a request to messagesPath, and keeps the first thing that is wrong with it.
type parameters struct {
	url.Values
	err error

	format format.Format
	// The path names a recording by one of these.
	id      client.RecordingID
	channel string
}

// parseParameters refuses unknown names: a misspelt "producer" would make retries unsafe in silence.
func parseParameters(r *http.Request, known ...string) *parameters {
	known = append(known, "format", "by_name")
	p := &parameters{format: format.Lines, channel: r.PathValue("id")}
	var err error
	if p.Values, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		p.refuse("the query is malformed (%v); percent-encode its values", err)
	}
	for name, values := range p.Values {
		if !slices.Contains(known, name) {
			p.refuse("there is no parameter %q; the parameters are %s", name, strings.Join(known, ", "))
		} else if len(values) > 1 {
			p.refuse("the parameter %s is given %d times; give it once", name, len(values))
		}
	}
	if p.Has("format") {
		p.check("format", p.format.Set(p.Get("format")))
	}
	byName := p.flag("by_name")
	if id, err := strconv.ParseUint(p.channel, 10, 64); err == nil && !byName && p.channel[0] != '0' {
		p.id, p.channel = client.RecordingID(id), ""
	}
	return p
}

func (p *parameters) refuse(format string, args ...any) {
	p.err = cmp.Or[error](p.err, fault.New(fault.Invalid, format, args...))
}

func (p *parameters) check(name string, advice error) {
	if advice != nil {
		p.refuse("%s=%q: %v", name, p.Get(name), advice)
	}
}

func (p *parameters) number(name string) *uint64 {
	if !p.Has(name) {
		return nil
	}
	n, err := strconv.ParseUint(p.Get(name), 10, 64)
	if err != nil {
		p.check(name, errors.New("use a whole number from 0, in digits only"))
	}
	return &n
}

// flag takes a name without a value as true.
func (p *parameters) flag(name string) bool {
	set, err := strconv.ParseBool(cmp.Or(p.Get(name), strconv.FormatBool(p.Has(name))))
	if err != nil {
		p.check(name, errors.New("use true or false"))
	}
	return set
}

func (p *parameters) time(name string) time.Time {
	// A zone's "+" that was not percent-encoded arrives as a space.
	t, err := time.Parse(time.RFC3339Nano, strings.ReplaceAll(p.Get(name), " ", "+"))
	if p.Has(name) && err != nil {
		p.check(name, errors.New("use RFC 3339, such as 2026-03-01T09:30:00Z"))
	}
	return t
}
