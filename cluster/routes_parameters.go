package cluster

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// routeParameters lists what each route takes in its query. Every POST also takes api.TermParameter.
var routeParameters = map[string][]string{
	"GET " + api.HelloPath:      {"after"},
	"GET " + api.RecordingsPath: {"channel", "contains", "stream", "after", "limit", "order", "named"},
	"GET " + api.PositionPath:   {"time", "allow_purged"},
	"GET " + api.RetentionPath:  {"max_bytes", "max_age_ns"},
	"GET " + api.EventsPath:     {"after", "wait", "progress"},
	"GET " + messagesPath: {
		"format", "by_name", "by_id", "stream",
		"from", "span", "length", "since", "until", "follow", "stale", "allow_purged", "end", "spans",
	},
	"POST " + messagesPath: {"format", "by_name", "by_id", "stream", "producer", "first"},
}

// knownParameters refuses what a route of the API would otherwise ignore. A misspelt "producer" would
// make retries unsafe in silence, and an ignored "by_name" would purge another recording.
func knownParameters(next http.Handler) http.Handler {
	return orRefuse(func(w http.ResponseWriter, r *http.Request) error {
		if strings.HasPrefix(r.URL.Path, "/v1/") && !isPeerRoute(r.Pattern) {
			if err := checkParameters(r); err != nil {
				// The refusal must not wait for a body that comes slowly.
				w.Header().Set("Connection", "close")
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
				return err
			}
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

func checkParameters(r *http.Request) error {
	given, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "the query is malformed (%v); percent-encode its values", err)
	}
	known := routeParameters[r.Pattern]
	if r.Method == http.MethodPost && known == nil {
		known = []string{api.TermParameter}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		switch {
		case len(known) == 0:
			return fault.New(fault.Invalid, "there is no parameter %q; this route takes none", name)
		case !slices.Contains(known, name):
			return fault.New(fault.Invalid, "there is no parameter %q; the parameters are %s", name, strings.Join(known, ", "))
		case len(given[name]) > 1:
			return fault.New(fault.Invalid, "the parameter %s is given %d times; give it once", name, len(given[name]))
		}
	}
	return nil
}

// parameters reads a request's query, and keeps the first thing that is wrong with it.
type parameters struct {
	url.Values
	err error
}

func parametersOf(r *http.Request) *parameters { return &parameters{Values: r.URL.Query()} }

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

func (p *parameters) stream() *catalog.StreamID {
	if !p.Has("stream") {
		return nil
	}
	n, err := strconv.ParseInt(p.Get("stream"), 10, 32)
	if err != nil {
		p.check("stream", errors.New("use a stream's number"))
	}
	return new(catalog.StreamID(n))
}
