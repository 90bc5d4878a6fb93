package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// siteLine sums up a site's role.
func siteLine(site client.Site) string {
	role := fmt.Sprintf("%s, generation %d", site.Role, site.Generation)
	switch {
	case site.Role == client.SitePrimary && len(site.Standbys) == 0:
		return role + ", with no standby"
	case site.Role == client.SitePrimary:
		return role + ", with " + plural(len(site.Standbys), "standby")
	case site.State == "":
		return role
	}
	return fmt.Sprintf("%s, %s, %s", role, strings.ReplaceAll(string(site.State), "_", " "), lagOf(site))
}

func lagOf(site client.Site) string {
	var measures []string
	if site.Lag != nil {
		measures = append(measures, plural(*site.Lag, "message"))
	}
	if site.LagSeconds != nil {
		measures = append(measures, seconds(*site.LagSeconds).String())
	}
	if measures == nil {
		return "lag unknown"
	}
	return strings.Join(measures, " and ") + " behind"
}

// seconds keeps the milliseconds only of a short time.
func seconds(s float64) time.Duration {
	d := time.Duration(s * float64(time.Second))
	if d < 10*time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

func partnerName(p *client.Partner) string {
	if p == nil {
		return "the other site"
	}
	return fmt.Sprintf("cluster %s at %s", p.Cluster, addressesOf(p))
}

func addressesOf(p *client.Partner) string {
	if p == nil {
		return "ADDR"
	}
	return strings.Join(p.Addresses, ",")
}

// renderSite shows what siteLine leaves out.
func renderSite(p page, site client.Site) {
	switch site.Role {
	case client.SiteStandby:
		p.row("source", partnerName(site.Source))
		if site.Member != "" {
			p.row("reads from", site.Member)
		}
		p.row("delay", new(span(seconds(site.DelaySeconds))).String())
	case client.SiteFenced:
		p.row("gave way to", partnerName(site.Source))
	}
	if site.FormerSource != nil {
		p.row("yet to tell", partnerName(site.FormerSource))
	}
	renderStandbys(p, site.Standbys)
	renderDelayed(p, site)
	renderSetAside(p, site)
}

func renderStandbys(p page, standbys []client.Standby) {
	if len(standbys) == 0 {
		return
	}
	p.row()
	p.row("STANDBY", "ADDRESSES", "HEARD", "RETENTION WAITS UNTIL")
	for _, standby := range standbys {
		p.row(string(standby.Cluster), addressesOf(&standby.Partner), age(time.Since(standby.Heard))+" ago",
			standby.Lapses.UTC().Format(time.RFC3339))
	}
}

func renderDelayed(p page, site client.Site) {
	if len(site.Delayed) == 0 {
		return
	}
	p.row()
	p.row("ID", "CHANNEL", "DELAYED CHANGE", "DUE")
	for _, change := range site.Delayed {
		due := change.Due.UTC().Format(time.RFC3339)
		if change.Due.IsZero() {
			due = "waits for catch-up"
		}
		p.row(fmt.Sprint(change.Recording), change.Channel, describeDelayed(change), due)
	}
	if more := site.DelayedCount - len(site.Delayed); more > 0 {
		p.linef("(and %s more)", commas(more))
	}
}

func describeDelayed(change client.DelayedChange) string {
	switch change.Kind {
	case client.DelayedPurge:
		return "purged"
	case client.DelayedSegments:
		return "purged below " + commas(change.Position)
	case client.DelayedOvertake:
		return fmt.Sprintf("purged below %s, beyond the copy's end", commas(change.Position))
	case client.DelayedCut:
		return "truncated at " + commas(change.Position)
	}
	return string(change.Kind)
}

func renderSetAside(p page, site client.Site) {
	if len(site.SetAside) == 0 {
		return
	}
	p.row()
	p.row("ID", "CHANNEL", "SET ASIDE", "MESSAGES", "FOLDER IN THE DATA DIRECTORIES")
	for _, aside := range site.SetAside {
		p.row(fmt.Sprint(aside.Recording), aside.Channel, positions(aside.First, aside.End),
			commas(aside.End-aside.First), aside.Folder)
	}
	if more := site.SetAsideCount - len(site.SetAside); more > 0 {
		p.linef("(and %s earlier)", commas(more))
	}
	p.linef(`"clusterctl archive dump --files FOLDER --format ndjson" prints those messages.`)
}

func renderSwitch(p page, before client.Site, promotion client.Promotion) {
	p.linef("Cluster %s is the primary, in generation %d. Nothing was lost.", before.ClusterID, promotion.Generation)
	if promotion.Delayed > 0 {
		p.linef("It has followed %s.", plural(promotion.Delayed, "delayed change"))
	}
	p.linef("Its former source, %s, becomes its standby.", partnerName(before.Source))
}

func renderForcedSwitch(p page, before client.Site, promotion client.Promotion, addresses string) {
	p.linef("Cluster %s is the primary, in generation %d.", before.ClusterID, promotion.Generation)
	renderEnds(p, promotion)
	p.linef("! Messages that the source acknowledged after these ends may be lost, and so may whole recordings.")
	if promotion.Lag != nil {
		p.linef("! This cluster lacked %s when it last heard from the source.", plural(*promotion.Lag, "message"))
	}
	renderUnfollowed(p, promotion)
	p.row()
	p.linef("The old site, %s, may take writes until it hears of this.", partnerName(before.Source))
	p.linef("Keep clients from it. Once it is back, make it a standby, which sets aside what only it has:")
	p.linef("  clusterctl standby start --cluster %s --source %s", addressesOf(before.Source), addresses)
}

func renderParting(p page, before client.Site, promotion client.Promotion) {
	p.linef("Cluster %s takes writes, and no longer follows %s.", before.ClusterID, partnerName(before.Source))
	renderEnds(p, promotion)
	renderUnfollowed(p, promotion)
	p.linef("List only one of the two for a client. So that the source's retention stops waiting, run:")
	p.linef("  clusterctl standby forget %s --cluster %s", before.ClusterID, addressesOf(before.Source))
}

func renderEnds(p page, promotion client.Promotion) {
	p.row()
	if len(promotion.Ends) == 0 {
		p.linef("No recording was active.")
	} else {
		p.row("ID", "CHANNEL", "STREAM", "ENDS AT")
	}
	for _, end := range promotion.Ends {
		p.row(fmt.Sprint(end.Recording), end.Channel, fmt.Sprint(end.Stream), commas(end.End))
	}
	p.row()
}

func renderUnfollowed(p page, promotion client.Promotion) {
	if promotion.Delayed > 0 {
		p.linef("! It keeps what the source had purged or truncated in %s.",
			plural(promotion.Delayed, "delayed change"))
	}
}
