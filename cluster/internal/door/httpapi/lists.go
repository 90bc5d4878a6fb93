package httpapi

import (
	"net/http"

	"github.com/tapedeck/tapedeck/transport"
)

// These answers grow with the catalog, so they are sent as they are made.

func (d *Door) serveRecordings(w http.ResponseWriter, r *http.Request) error {
	query := parametersOf(r)
	listing := decodeListing(query)
	if query.err != nil {
		return query.err
	}
	recordings, err := d.parts.Load().Service.List(r.Context(), callerOf(r), listing)
	if err == nil {
		transport.WriteList(w, recordings)
	}
	return err
}

func (d *Door) serveReplications(w http.ResponseWriter, r *http.Request) error {
	copies, err := d.parts.Load().Service.Replications(r.Context(), callerOf(r))
	if err == nil {
		transport.WriteList(w, copies)
	}
	return err
}
