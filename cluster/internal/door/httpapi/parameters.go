package httpapi

import (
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

// routeParameters lists what each route takes in its query. Every other POST takes api.TermParameter.
var routeParameters = map[string][]string{
	"GET " + api.HelloPath:      {"after"},
	"GET " + api.RecordingsPath: {"channel", "contains", "stream", "after", "limit", "order", "named", "newest_days"},
	"GET " + api.PositionPath:   {"time", "allow_purged", "all_days"},
	"GET " + api.RetentionPath:  {"max_bytes", "max_age_ns"},
	"GET " + api.ChannelsPath:   {"search", "order", "after", "limit"},
	"GET " + api.PreviewPath:    {"channel", "stream", "recording", "last"},
	"GET " + api.ConsumersPath:  {"channel"},
	"GET " + api.EventsPath:     {"after", "wait", "progress"},
	"GET " + messagesPath: {
		"format", "by_name", "by_id", "stream", "all_days",
		"from", "span", "last", "length", "since", "until", "follow", "stale", "allow_purged", "end", "spans",
		"consumer", "generation",
	},
	"POST " + messagesPath: {"format", "by_name", "by_id", "stream", "producer", "first"},

	"GET " + api.ProducerReleasedPath: {"name"},
}

// checkParameters refuses what a route of the API would otherwise ignore. A misspelt "producer" would
// make retries unsafe in silence, and an ignored "by_name" would purge another recording.
func checkParameters(route route, r *http.Request) error {
	if !strings.HasPrefix(route.path, "/v1/") || route.betweenMembers() {
		return nil
	}
	given, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "the query is malformed (%v); percent-encode its values", err)
	}
	known := routeParameters[route.pattern()]
	if route.method == http.MethodPost && known == nil {
		known = []string{api.TermParameter}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		switch {
		case len(known) == 0:
			return fault.New(fault.Invalid, "there is no parameter %q; this route takes none", name)
		case !slices.Contains(known, name):
			return fault.New(fault.Invalid,
				"there is no parameter %q; the parameters are %s", name, strings.Join(known, ", "))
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
	if p.err == nil {
		p.err = fault.New(fault.Invalid, format, args...)
	}
}

func (p *parameters) refuseValue(name, advice string) {
	p.refuse("%s=%q: %s", name, p.Get(name), advice)
}

// number is nil if the parameter is not given.
func (p *parameters) number(name string) *uint64 {
	if !p.Has(name) {
		return nil
	}
	n, err := strconv.ParseUint(p.Get(name), 10, 64)
	if err != nil {
		p.refuseValue(name, "use a whole number from 0, in digits only")
	}
	return &n
}

// numberUpTo is 0 if the parameter is not given. It takes a larger number as the largest.
func (p *parameters) numberUpTo(name string, largest uint64) uint64 {
	if n := p.number(name); n != nil {
		return min(*n, largest)
	}
	return 0
}

// flag takes a name without a value as true.
func (p *parameters) flag(name string) bool {
	if p.Get(name) == "" {
		return p.Has(name)
	}
	set, err := strconv.ParseBool(p.Get(name))
	if err != nil {
		p.refuseValue(name, "use true or false")
	}
	return set
}

// time is zero if the parameter is not given.
func (p *parameters) time(name string) time.Time {
	if !p.Has(name) {
		return time.Time{}
	}
	// A zone's "+" that was not percent-encoded arrives as a space.
	t, err := time.Parse(time.RFC3339Nano, strings.ReplaceAll(p.Get(name), " ", "+"))
	if err != nil {
		p.refuseValue(name, "use RFC 3339, such as 2026-03-01T09:30:00Z")
	}
	return t
}

func (p *parameters) stream() *catalog.StreamID {
	if !p.Has("stream") {
		return nil
	}
	n, err := strconv.ParseInt(p.Get("stream"), 10, 32)
	if err != nil {
		p.refuseValue("stream", "use a stream's number")
	}
	return new(catalog.StreamID(n))
}
