package httpapi

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// These turn a query into a service's request. What is wrong with it stays in the parameters.

func decodeListing(p *parameters) service.Listing {
	order := p.Get("order")
	if p.Has("order") && order != "oldest" && order != "newest" {
		p.refuse("order=%q is neither oldest nor newest", order)
	}
	return service.Listing{
		Filter: client.Filter{
			Channel:  p.Get("channel"),
			Contains: p.Get("contains"),
			Stream:   p.stream(),
			After:    catalog.RecordingID(p.numberUpTo("after", math.MaxUint64)),
			Limit:    int(p.numberUpTo("limit", math.MaxInt32)),

			NewestDays: p.flag("newest_days"),
		},
		NewestFirst: order == "newest",
		Named:       p.flag("named"),
	}
}

func decodeMoment(p *parameters) service.Moment {
	if !p.Has("time") {
		p.refuse("the parameter time is missing; give one in RFC 3339, such as 2026-03-02T09:30:00Z")
	}
	return service.Moment{
		Time:        wire.TimeOf(p.time("time")),
		AllowPurged: p.flag("allow_purged"),
		AllDays:     p.flag("all_days"),
	}
}

func decodeName(p *parameters) string { return p.Get("name") }

func decodeLimits(p *parameters) catalog.Retention {
	return catalog.Retention{
		MaxBytes: int64(p.numberUpTo("max_bytes", math.MaxInt64)),
		MaxAge:   time.Duration(p.numberUpTo("max_age_ns", math.MaxInt64)),
	}
}

func decodeEventQuery(p *parameters) service.EventQuery {
	const usualWait = "10s"
	wait, err := time.ParseDuration(cmp.Or(p.Get("wait"), usualWait))
	if err != nil {
		p.refuse("wait=%q is not a duration from 0s to %v", p.Get("wait"), service.MaxEventWait)
	}
	query := service.EventQuery{Wait: wait, Progress: p.flag("progress")}
	if p.Has("after") && p.Get("after") == "" {
		p.Set("after", "0") // as a script sends it that has seen no event yet
	}
	if after := p.number("after"); after != nil {
		query.After = new(catalog.EventNumber(*after))
	}
	return query
}

// decodeMessages reads what both routes on messagesPath take.
func decodeMessages(r *http.Request, p *parameters) (client.Name, format.Format) {
	chosen := format.Lines
	if p.Has("format") {
		if err := chosen.Set(p.Get("format")); err != nil {
			p.refuseValue("format", err.Error())
		}
	}
	name := client.Name{Text: r.PathValue("id"), Stream: p.stream(), ByName: p.flag("by_name"), ByID: p.flag("by_id")}
	return name, chosen
}

func decodeReplayOptions(p *parameters) client.ReplayOptions {
	options := client.ReplayOptions{
		Last:        p.number("last"),
		Length:      p.number("length"),
		Since:       p.time("since"),
		Until:       p.time("until"),
		Follow:      p.flag("follow"),
		AllDays:     p.flag("all_days"),
		Stale:       p.flag("stale"),
		AllowPurged: p.flag("allow_purged"),
	}
	from := p.number("from")
	span := batch.SpanID(p.numberUpTo("span", math.MaxUint64))
	switch {
	case from != nil:
		options.From = &client.Cursor{Position: batch.Position(*from), Span: span}
	case p.Has("span"):
		p.refuse("span goes with from; give both")
	}
	return options
}
