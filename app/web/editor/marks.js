/** A place as it stands in its text, which differs from its own file and line after a `#line`. */
export const inText = (place) => ({ ...place, ...place.physical });

/** What a run's diagnostics say of lines. `idOf({file, node})` names the editor's file. */
export function marksOf({ findings, not_checked: unchecked, unreached }, idOf) {
  const mark = (place, severity, message) => ({
    id: idOf(inText(place)),
    line: inText(place).line,
    column: place.column,
    text: place.source_line,
    severity,
    message,
  });
  const leadingTo = ({ calls, macros, node, message }) => [
    ...(calls ?? []).flatMap(({ path }) =>
      path.map((call) => mark({ ...call, node }, "info", `Through this call of ${call.function}: ${message}`)),
    ),
    ...(macros ?? []).map((macro) => mark({ ...macro, node }, "info", `In the macro ${macro.name}: ${message}`)),
  ];
  return [
    ...findings.flatMap((finding) => [
      mark(finding, finding.severity, finding.message),
      ...otherSides(finding).map((other) => mark(other, finding.severity, finding.message)),
      ...leadingTo(finding),
    ]),
    ...unchecked.map((entry) => mark(entry, entry.severity ?? "warning", `Not checked: ${entry.reason}`)),
    ...(unreached ?? []).map((entry) => mark(entry, "info", "No access on this line ran.")),
  ];
}

export const otherSides = ({ other, others, used_at: usedAt, node }) =>
  [other ?? [], others ?? [], usedAt ?? []].flat().map((side) => ({ ...side, node }));
