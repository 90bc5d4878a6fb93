package catalog

import "github.com/tapedeck/tapedeck/archive/fault"

// rememberedRequests bounds how many mutations may come between a request and its retry.
const rememberedRequests = 4096

// RequestID makes a retried mutation take effect once.
type RequestID string

// Outcome is what a mutation did.
type Outcome struct {
	Request   RequestID   `json:"request,omitempty"`
	Index     Index       `json:"index"`
	Recording RecordingID `json:"recording,omitempty"`
	Digest    string      `json:"digest,omitempty"`
	// Count is what an Aeron client is answered: mostly the number of its segments that were deleted or attached.
	Count int64 `json:"count,omitempty"`
}

// Outcomes is the outcomes of recent requests.
type Outcomes struct {
	Table[*Outcome]
	byRequest index
}

func requestTerm(request RequestID) term { return term{kind: byRequest, name: string(request)} }

// remember adds an outcome, and forgets the oldest if there are then too many.
func (o *Outcomes) remember(outcome *Outcome) {
	putRow(&o.Table, outcome)
	o.byRequest = o.byRequest.update(outcome.Key(), nil, []term{requestTerm(outcome.Request)})
	for o.Len() > rememberedRequests {
		o.forget(first(o.All()))
	}
}

func (o *Outcomes) forget(outcome *Outcome) {
	removeRow(&o.Table, outcome)
	o.byRequest = o.byRequest.update(outcome.Key(), []term{requestTerm(outcome.Request)}, nil)
}

// Repeated returns what a mutation's request did, if it has recently taken effect. An id that was
// used for a different request is fault.Conflict.
func (c *Catalog) Repeated(m Mutation) (earlier Outcome, repeated bool, err error) {
	if m.Request == "" {
		return Outcome{}, false, nil
	}
	for key := range c.Outcomes.byRequest.rows(requestTerm(m.Request), newestFirst) {
		outcome := c.Outcomes.Get(key)
		if outcome.Request != m.Request {
			continue
		}
		if outcome.Digest != "" && outcome.Digest != m.Digest {
			return Outcome{}, false, fault.New(fault.Conflict,
				"the request id %q was used for a different request; give each request its own, such as a UUID",
				m.Request)
		}
		return *outcome, true, nil
	}
	return Outcome{}, false, nil
}
