package check

import (
	"strings"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/cli/zonebars"
)

// Print writes the findings. Unless all is set, it cuts long lists short.
func (r *Report) Print(p *term.Page, all bool) {
	const fewDetails = 8
	for _, f := range r.Findings {
		p.Gap()
		if len(f.Items) == 0 {
			p.Linef("%s", p.Paint(zonebars.Red, f.Message))
		} else {
			p.Linef("%s (%d)", p.Paint(zonebars.Red, f.Message), len(f.Items))
		}
		for i, like := range term.GroupBy(f.Items, func(item Item) string { return item.Detail + item.Config }) {
			if i == fewDetails && !all {
				p.Linef("  and more; use --all to see them")
				break
			}
			var names []string
			for _, item := range like {
				names = append(names, item.Name)
			}
			p.Linef("  %s  %s", term.Names(names, all), p.Paint(zonebars.Dim, like[0].Detail))
			for line := range strings.Lines(like[0].Config) {
				p.Linef("      %s", strings.TrimSpace(line))
			}
		}
		if len(f.Workloads) > 0 {
			p.Linef("  This affects %s.", term.Names(f.Workloads, all))
		}
		p.Linef("  → %s", f.Fix)
	}

	p.Gap()
	for _, skipped := range r.NotChecked {
		p.Linef("Not checked: %s.", skipped)
	}
	if r.OK {
		p.Linef("%s", p.Paint(zonebars.Green, "No problems found on "+term.Count(r.Nodes, "node")+"."))
	} else {
		p.Linef("%s found on %s.", term.Count(len(r.Findings), "problem"), term.Count(r.Nodes, "node"))
	}
}
