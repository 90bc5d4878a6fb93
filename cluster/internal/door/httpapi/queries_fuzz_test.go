package httpapi

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func FuzzQuery(f *testing.F) {
	for _, query := range []string{
		"format=ndjson&from=8&span=9&length=1&follow&by_name=true&stream=-1", "consumer=audit&generation=7",
		"since=2026-03-02T09:30:00+01:00&until=9999-12-31T23:59:59Z&time=0001-01-01T00:00:00Z",
		"after=&wait=1m&progress", "order=busiest&search=%ff&limit=18446744073709551615",
		"producer=gateway&first=0", "max_bytes=1&max_age_ns=9223372036854775808", "recording=7&last=20",
	} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		r := &http.Request{URL: &url.URL{RawQuery: query}}
		check := func(err error) {
			if err != nil && (!errors.Is(err, fault.Invalid) || strings.ContainsAny(err.Error(), "\n\r\x1b")) {
				t.Errorf("%q gives %q", query, err)
			}
		}
		for _, decode := range []func(*parameters) (inRange bool){
			func(p *parameters) bool { return decodeListing(p).Filter.Limit >= 0 },
			func(p *parameters) bool { return decodeChannelQuery(p).Limit >= 0 },
			func(p *parameters) bool { return decodeLimits(p).MaxAge >= 0 && decodeLimits(p).MaxBytes >= 0 },
			func(p *parameters) bool { return (decodeEventQuery(p).After != nil) == p.Has("after") },
			func(p *parameters) bool { return (decodeReplayOptions(p).From != nil) == p.Has("from") },
			func(p *parameters) bool { return (decodeConsumer(p).generation != 0) == p.Has("consumer") },
			func(p *parameters) bool { return decodePreviewQuery(p).Name.ByName == p.Has("channel") },
			func(p *parameters) bool { return (decodeMoment(p).Time < 0) == (p.time("time").Unix() < 0) },
		} {
			p := parametersOf(r)
			if inRange := decode(p); !inRange && p.err == nil {
				t.Errorf("%q is misread", query)
			}
			check(p.err)
		}
		_, _, err := decodeUpload(r)
		check(err)
		check(checkParameters(route{method: http.MethodGet, path: messagesPath}, r))
	})
}
