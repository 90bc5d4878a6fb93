package httpapi

import (
	"math"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

func decodeChannelQuery(p *parameters) service.ChannelQuery {
	order := p.Get("order")
	if p.Has("order") && order != "oldest" && order != "busiest" {
		p.refuse("order=%q is neither oldest nor busiest", order)
	}
	return service.ChannelQuery{
		Search:  p.Get("search"),
		Busiest: order == "busiest",
		After:   catalog.RecordingID(p.numberUpTo("after", math.MaxUint64)),
		Limit:   int(p.numberUpTo("limit", math.MaxInt32)),
	}
}

// decodePreviewQuery takes the name from the query, because a browser cannot put one such as ".." in a path.
func decodePreviewQuery(p *parameters) service.PreviewQuery {
	const usualCount = 20
	query := service.PreviewQuery{Last: usualCount}
	switch {
	case p.Has("channel") == p.Has("recording"):
		p.refuse("give either the parameter channel or the parameter recording")
	case p.Has("channel"):
		query.Name = client.Name{Text: p.Get("channel"), Stream: p.stream(), ByName: true}
	default:
		query.Name = client.Name{Text: p.Get("recording"), Stream: p.stream(), ByID: true}
	}
	if last := p.number("last"); last != nil {
		query.Last = *last
	}
	return query
}
