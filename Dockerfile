# Deno needs glibc, so the base image cannot be Alpine.
FROM node:26-slim AS build
WORKDIR /opt/pedelec
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:26-slim
COPY --from=build /opt/pedelec/package.json /opt/pedelec/LICENSE /opt/pedelec/
COPY --from=build /opt/pedelec/node_modules /opt/pedelec/node_modules
COPY --from=build /opt/pedelec/dist /opt/pedelec/dist
# A new named volume inherits the owner of its mount point.
RUN ln -s /opt/pedelec/dist/cli/main.js /usr/local/bin/pedelec \
  && install -d -o node -g node -m 700 /var/lib/pedelec /srv/workspaces
ENV PEDELEC_HOME=/var/lib/pedelec
# The user `node`, by number, so that Kubernetes can verify `runAsNonRoot`.
USER 1000:1000
WORKDIR /srv/workspaces
EXPOSE 7335
ENTRYPOINT ["pedelec"]
CMD ["serve", "--host", "0.0.0.0", "--workspace-root", "/srv/workspaces"]
