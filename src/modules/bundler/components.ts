/** Tarjan's algorithm. Returns the strongly connected components reachable from `root`, dependencies first. */
export function findComponents<Node>(root: Node, getSuccessors: (node: Node) => Node[]): Node[][] {
  const components: Node[][] = [];
  const stack: Node[] = [];
  /** A node's index in `stack`, or `Infinity` once its component is complete. */
  const indexes = new Map<Node, number>();
  function visit(node: Node): number {
    const index = stack.push(node) - 1;
    indexes.set(node, index);
    let lowLink = index;
    for (const successor of getSuccessors(node))
      lowLink = Math.min(lowLink, indexes.get(successor) ?? visit(successor));
    if (lowLink < index) return lowLink;
    const component = stack.splice(index);
    for (const member of component) indexes.set(member, Infinity);
    components.push(component);
    return Infinity;
  }
  visit(root);
  return components;
}
